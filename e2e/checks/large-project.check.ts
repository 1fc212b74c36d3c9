/** A project of over 1 GiB goes from one browser profile to another, as a file. It needs 7 GB of disk. */
import { createHash, randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { appendFile, mkdir, rm, stat } from "node:fs/promises";
import { chromium, type Locator } from "@playwright/test";
import { dropFile } from "../support/drop-file.ts";
import { expect, test } from "../support/fixtures.ts";
import { Ide } from "../support/ide.ts";

const MIB = 2 ** 20;
/** One file passes 1 GiB by itself. */
const MEBIBYTES = { "weights.bin": 1100, "tokens.bin": 50 };
const PATIENCE = { timeout: 600_000 };

async function hashOf(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  return hash.digest("hex");
}

async function download(control: Locator): Promise<string> {
  const [file] = await Promise.all([control.page().waitForEvent("download", PATIENCE), control.click()]);
  return file.path();
}

test("a project of over 1 GiB is exported, and imported whole", async ({ site, launchOptions }, info) => {
  const folder = info.outputPath();
  await mkdir(folder, { recursive: true });
  // A profile on disk, as a user has: a private window keeps its storage in memory.
  const visit = async (profile: string): Promise<Ide> => {
    const options = { ...launchOptions, serviceWorkers: "block" } as const;
    const context = await chromium.launchPersistentContext(info.outputPath(profile), options);
    const ide = new Ide(context.pages()[0], site.url);
    await ide.open("// dear to me", { name: profile });
    return ide;
  };
  const author = await visit("author");
  const reader = await visit("reader");
  try {
    for (const [name, size] of Object.entries(MEBIBYTES)) {
      for (let done = 0; done < size; done += 50) await appendFile(info.outputPath(name), randomBytes(50 * MIB));
      await dropFile(author.page, info.outputPath(name));
    }
    await author.button(/^Projects/).click();
    const packing = expect(author.page.getByText("Packing 1.12 GiB")).toBeVisible();
    const [archive] = await Promise.all([download(author.button("Export")), packing]);
    expect((await stat(archive)).size).toBeGreaterThan(1024 * MIB);

    await reader.button(/^Projects/).click();
    const [chooser] = await Promise.all([reader.page.waitForEvent("filechooser"), reader.button(/^Import/).click()]);
    await chooser.setFiles(archive);
    await expect(reader.page.getByText("Keep this tab open")).toBeVisible();
    await expect(reader.page).toHaveTitle("author · Brazier", PATIENCE);
    await reader.page.keyboard.press("Escape");
    const files = await reader.show("Files");
    for (const name of Object.keys(MEBIBYTES)) await expect(files).toContainText(name, PATIENCE);
    await reader.page.reload();
    await expect(reader.line("dear to me")).toBeVisible();
    await reader.show("Files");
    for (const name of Object.keys(MEBIBYTES)) {
      expect(await hashOf(await download(reader.button(`Download ${name}`)))).toBe(await hashOf(info.outputPath(name)));
    }
  } finally {
    for (const { page } of [author, reader]) await page.context().close();
    await rm(folder, { recursive: true });
  }
});
