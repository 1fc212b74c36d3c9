import { readFile } from "node:fs/promises";
import { expect, type Locator, type Page } from "@playwright/test";
import { type ProjectDocument, projectDocument } from "../../app/share/document.ts";
import { encodeLink } from "../../app/share/link.ts";

/** One line, so that the lines of a test's script are easy to count. */
const PRELUDE = `import * as torch from "brazier"; import * as play from "brazier/playground";\n`;

export async function linkTo(source: string, rest: Partial<ProjectDocument> = {}): Promise<string> {
  const main =
    rest.version === 2 ? { "main.py": source } : { "main.ts": source.startsWith("//") ? source : PRELUDE + source };
  const files = { ...main, ...rest.files };
  const settings = { device: "cpu", size: "tiny" };
  const document = projectDocument.parse({ version: 1, engine: "0.1.0", name: "Test", settings, ...rest, files });
  return (await encodeLink(document)) ?? "";
}

let opened = 0;

/** The app, as a user handles it. */
export class Ide {
  readonly page: Page;
  readonly url: string;

  constructor(page: Page, url: string) {
    this.page = page;
    this.url = url;
  }

  get source(): Locator {
    return this.page.getByTestId("source");
  }

  get status(): Locator {
    return this.page.getByRole("status", { name: "Run status" });
  }

  get console(): Locator {
    return this.panel("console");
  }

  panel(id: string): Locator {
    return this.page.locator(`[data-panel=${id}]`);
  }

  button(name: string | RegExp): Locator {
    return this.page.getByRole("button", { name, exact: true });
  }

  async visit(fragment = ""): Promise<void> {
    await this.page.goto(this.url + fragment);
    await expect(this.source.locator(".view-line").first()).toBeVisible({ timeout: 60_000 });
  }

  /** A link with results opens on them. This goes on to the code. */
  async visitReport(fragment: string): Promise<void> {
    await this.page.goto(this.url + fragment);
    await this.button("Open the code").click();
    await expect(this.source.locator(".view-line").first()).toBeVisible();
  }

  /** Opens a script as a link. Unless it starts with a comment, line 1 imports `torch` and `play`. */
  async open(source: string, rest?: Partial<ProjectDocument>): Promise<void> {
    const name = rest?.name ?? `Test ${++opened}`;
    await this.visit(await linkTo(source, { ...rest, name }));
    // A link that follows another reloads nothing, so only its name tells that it has arrived.
    await expect(this.page).toHaveTitle(`${name} · Brazier`);
    await expect(this.button("Run on my device")).toBeVisible();
  }

  openPython(source: string, rest?: Partial<ProjectDocument>): Promise<void> {
    return this.open(source, { ...rest, version: 2 });
  }

  async show(title: string): Promise<Locator> {
    const tab = this.page.getByRole("tab", { name: title });
    if (await tab.isVisible()) await tab.click();
    else await this.command(`Go to ${title}`);
    await expect(this.panel(title.toLowerCase())).toBeVisible();
    return this.panel(title.toLowerCase());
  }

  async start(): Promise<void> {
    await this.button("Run").click();
  }

  async run(outcome = "finished"): Promise<void> {
    await this.start();
    await this.ended(outcome);
  }

  async speedUp(): Promise<Locator> {
    await this.button("Speed it up").click();
    await expect(this.panel("speedup")).not.toContainText(/Loading…|What would make it faster/);
    await expect(this.status).not.toHaveAttribute("data-status", "running", { timeout: 300_000 });
    return this.panel("speedup");
  }

  async ended(outcome = "finished"): Promise<void> {
    await expect(this.status).toHaveAttribute("data-status", /finished|failed|stopped/, { timeout: 300_000 });
    const status = await this.status.getAttribute("data-status");
    const why = status === "failed" ? await this.page.locator(".failure").textContent() : "";
    expect(status, why ?? "").toBe(outcome);
  }

  /** Replaces all the text of an editor, as a paste does. */
  async replace(text: string, editor = this.source): Promise<void> {
    await editor.locator(".view-line").first().click();
    await this.page.keyboard.press("ControlOrMeta+a");
    await editor
      .getByRole("textbox")
      .first()
      .evaluate((element, content) => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", content);
        element.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
      }, text);
  }

  write(script: string): Promise<void> {
    return this.replace(PRELUDE + script);
  }

  line(text: string | RegExp, editor = this.source): Locator {
    return editor.locator(".view-line", { hasText: text }).first();
  }

  /** The text of the lines that have a whole-line decoration of this class. */
  markedLines(className: string, editor = this.source): Promise<string> {
    return editor.evaluate((root, name) => {
      const tops = [...root.querySelectorAll(`.${name}`)].map((mark) => mark.parentElement?.style.top);
      const lines = [...root.querySelectorAll<HTMLElement>(".view-line")].filter((line) =>
        tops.includes(line.style.top),
      );
      return lines.map((line) => line.textContent?.replaceAll("\u00a0", " ")).join("\n");
    }, className);
  }

  /** A hover that was asked for too early does not come later, so this asks until it does. */
  async expectHover(word: Locator, text: RegExp): Promise<void> {
    await expect(async () => {
      await this.page.mouse.move(0, 0);
      await word.hover();
      await expect(this.page.locator(".monaco-hover:visible")).toContainText(text, { timeout: 4000 });
    }).toPass({ timeout: 60_000 });
  }

  async command(title: string): Promise<void> {
    await this.page.keyboard.press("ControlOrMeta+k");
    await this.page.getByLabel("Search commands").fill(title);
    await this.page.keyboard.press("Enter");
  }

  async shareLink(): Promise<string> {
    await this.button("Share").click();
    const field = this.page.getByRole("textbox", { name: "Link" });
    await expect(field).toHaveValue(/#v/);
    const link = await field.inputValue();
    await this.page.keyboard.press("Escape");
    return link.slice(link.indexOf("#"));
  }

  async download(control: Locator): Promise<Buffer> {
    const [download] = await Promise.all([this.page.waitForEvent("download"), control.click()]);
    return readFile(await download.path());
  }

  /** Sends a line to a script that asks for one. */
  async answer(line: string, patience?: { timeout: number }): Promise<void> {
    const field = this.page.getByRole("textbox", { name: "Text for the script" });
    await field.fill(line, patience);
    await field.press("Enter");
  }

  async drop(name: string, content: string | Uint8Array): Promise<void> {
    const dataTransfer = await this.page.evaluateHandle(
      ([fileName, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], fileName));
        return transfer;
      },
      [name, [...Buffer.from(content)]] as const,
    );
    await this.source.dispatchEvent("drop", { dataTransfer });
  }
}
