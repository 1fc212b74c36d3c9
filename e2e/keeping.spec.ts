import type { Page } from "@playwright/test";
import { expect, FRESH, test } from "./support/fixtures.ts";
import { Ide } from "./support/ide.ts";
import { ON_GPU } from "./support/scripts.ts";

const curveOf = (page: Page, name: string) => page.locator(`[data-series='${name}']`);
const CURVE = `play.plot("Curve", [0, 1, 2], { squares: [0, 1, 4] });`;

test("one's own export comes back as one's own under any name, unless it is damaged, and its script can save again", async ({
  ide,
  page,
}) => {
  await ide.open("");
  await ide.write(`${CURVE}\nawait play.saveFile("weights.txt", "trained");`);
  await ide.run();
  await ide.button(/^Projects/).click();
  const archive = await ide.download(ide.button("Export"));
  await ide.button("New").click();
  const damaged = Buffer.from(archive);
  damaged[damaged.lastIndexOf("trained")] ^= 1;
  await ide.drop("damaged.zip", damaged);
  await expect(page.getByRole("alert").filter({ hasText: "damaged: data/weights.txt" })).toBeVisible();
  await ide.drop("backup", archive);
  await expect(page.getByRole("list", { name: "Whose results" })).toHaveText(/^You cpu/);
  await expect(await ide.show("Files")).toContainText("weights.txt saved by the script");
  await ide.show("Console");
  await ide.run();
});

test("what is replaced, deleted or refused can be had back", async ({ ide, page }) => {
  await ide.open(
    `await play.saveFile("a.txt", "hours").catch(String);
console.log(await play.readText("a.txt"), await play.readText("a (saved).txt"));`,
    { files: { "notes.ts": "// dear to me" } },
  );
  const undo = (text: string) => page.locator(".notice", { hasText: text }).getByLabel("Undo").click();
  await ide.drop("a.txt", "first");
  await expect(page.getByText("Added a.txt")).toBeVisible();
  await ide.drop("a.txt", "second");
  await undo("Replaced a.txt");
  const files = await ide.show("Files");
  await expect(files).toContainText("5 B");
  page.once("dialog", (dialog) => dialog.accept());
  await ide.button("Delete a.txt").click();
  await undo("Deleted a.txt");
  await expect(files).toContainText("a.txt");

  await ide.button("notes.ts").click();
  page.once("dialog", (dialog) => dialog.accept());
  await ide.command("delete the source file");
  await undo("Deleted notes.ts");
  await expect(ide.line("dear to me")).toBeVisible();

  await ide.button(/^Projects/).click();
  await ide.button(/^Delete Test \d+$/).click();
  await page.reload();
  await ide.button(/^Projects/).click();
  await ide.button(/^Restore Test/).click();
  await ide.button(/^Test \d+ /).click();
  await ide.show("Console");
  await ide.run();
  await expect(ide.console).toContainText("first hours");
});

test("another tab's edits are not undone by an open dialog, and its deletion is told", async ({
  ide,
  page,
  context,
  site,
}) => {
  await ide.open("", { name: "Mine" });
  await ide.write("// old");
  await ide.drop("data.txt", "kept");
  await expect(page.getByText("Added data.txt")).toBeVisible();
  const other = new Ide(await context.newPage(), site.url);
  await other.visit();
  await ide.command("new project");
  await ide.button(/^Projects/).click();
  await expect(ide.button(/^Mine /)).toBeVisible();
  await other.write("// new");
  await ide.button(/^Mine /).click();
  await expect(ide.line("// new")).toBeVisible();

  await ide.button(/^Projects/).click();
  await ide.button("Delete Mine").click();
  await expect(other.page.getByRole("alert").filter({ hasText: "deleted in another tab" })).toBeVisible();
  await other.button("Keep it").click();
  await expect(ide.button(/^Mine /)).toBeVisible();
  await expect(await other.show("Files")).toContainText("data.txt");
  await other.page.close();
});

test("results outlast a reload and a visit to the GPU test, and the others' removal can be undone", async ({
  ide,
  page,
}) => {
  await ide.open(`${CURVE}\nplay.image("Noise", torch.rand([4, 4]));`);
  await ide.run();
  await ide.command("test this gpu");
  await ide.button("Back to my project").click();
  await expect(curveOf(page, "squares")).toBeVisible();
  await ide.visitReport(await ide.shareLink());
  await ide.button("Run on my device").click();
  await ide.ended();
  await ide.button("Remove the others' results").click();
  await expect(curveOf(page, "squares")).toBeVisible();
  await ide.button("Undo").click();
  await page.reload();
  await expect(curveOf(page, "Reader 1: squares")).toBeVisible();
  await expect(curveOf(page, "You: squares")).toBeVisible();
  await expect(page.getByRole("figure", { name: "Noise" })).toBeVisible();
});

const HANG = "(() => { while (true); })();";

test("what a script plots before it hangs is drawn", async ({ ide }) => {
  const plot = `play.plot("Ramp", [0, 1, 2], { last: torch.arange(3).mul(2) });`;
  const series = ide.panel("charts").locator("[data-series=last]");
  for (const settings of [{}, ON_GPU]) {
    await ide.open(`${plot}\n${HANG}`, settings);
    await ide.start();
    await expect(series).toHaveAttribute("data-points", "3");
    await ide.button("Stop").click();
  }
  await ide.open(`(() => { ${plot} ${HANG} })();`, ON_GPU);
  await ide.start();
  await expect(ide.console).toContainText("Output is not read yet");
  await ide.button("Stop").click();
  await expect(series).toHaveAttribute("data-points", "3");
});

test("what a script logs before it hangs is shown", async ({ ide }) => {
  const script = `for (let i = 0; i < 300; i++) console.log(i);
const show = (n) => console.log(torch.arange(n));
const hang = () => { try { ${HANG} } catch { console.log("caught"); } };
async function main() { show(2); (() => { show(3); console.log("after"); for (;;) hang(); })(); }
await main();`;
  for (const [settings, meanwhile] of [
    [{}, "tensor([0, 1, 2])"],
    [ON_GPU, "<not read yet: a GPU can answer only once this function returns or awaits>, size=(3)"],
  ] as const) {
    await ide.open(script, settings);
    await ide.start();
    await expect(ide.console).toContainText("after");
    await expect(ide.console).toContainText("tensor([0, 1]");
    await expect(ide.console).toContainText(meanwhile);
    await ide.button("Stop").click();
    await expect(ide.console).toContainText(/tensor\(\[0, 1, 2\].*after/);
    await expect(ide.console).not.toContainText(/not read yet|caught/);
    await ide.ended("stopped");
  }
});

test(
  "storage is asked to persist, downloads give way to work, and the warning ends with its cause",
  FRESH,
  async ({ ide, page }) => {
    await ide.visit();
    await page.evaluate(async () => {
      const { dataset } = document.body;
      navigator.storage.persist = async () => Boolean((dataset.asked = "yes"));
      await caches.open("brazier-script-downloads-1");
      const refuse = () => {
        throw new DOMException("full", "QuotaExceededError");
      };
      const { put } = IDBObjectStore.prototype;
      const { setItem } = Storage.prototype;
      const drop = caches.delete.bind(caches);
      caches.delete = (name) => ((dataset.dropped = name), drop(name));
      IDBObjectStore.prototype.put = function (...args) {
        return dataset.dropped ? put.apply(this, args) : refuse();
      };
      Storage.prototype.setItem = function (key, value) {
        return value.includes("too much") ? refuse() : setItem.call(this, key, value);
      };
    });
    await ide.drop("a.txt", "work");
    await expect(page.getByText("Added a.txt")).toBeVisible();
    expect(await page.evaluate(() => [document.body.dataset.asked, document.body.dataset.dropped])).toEqual([
      "yes",
      "brazier-script-downloads-1",
    ]);
    const warning = page.getByRole("alert").filter({ hasText: "storage is full" });
    await expect(warning).toBeHidden();
    await ide.write("// too much");
    await expect(warning).toBeVisible();
    await ide.write("// less");
    await expect(warning).toBeHidden();
  },
);
