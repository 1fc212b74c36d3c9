import { expect, TYPE_CHECKED, FRESH, test } from "./support/fixtures.ts";
import { Ide } from "./support/ide.ts";
import { FIRST_LAYOUT } from "./support/first-layout.ts";

test(
  "the editor knows the engine's API, and warns of a tensor or a promise used as a condition",
  TYPE_CHECKED,
  async ({ ide, page }) => {
    await ide.open("");
    await ide.write("torch.arange(3.0);\nlet seen;\ntorch.ones(1).register_hook((grad) => (seen = grad));\n");
    await expect.poll(() => ide.markedLines("squiggly-warning")).toMatch(/arange.*\n.*register_hook/);
    await ide.write("const t = torch.ones([2]).softmax(0);\nif (t.gt(0)) t.nonsense();\nwhile (!t.item()) break;\n");
    await expect.poll(() => ide.markedLines("squiggly-warning")).toMatch(/if \(t.gt\(0\)\).*\nwhile/);
    await expect.poll(() => ide.markedLines("squiggly-error")).toContain("nonsense");
    await page.keyboard.type("t.logsum");
    await expect(page.locator(".suggest-widget")).toContainText("logsumexp");
    await page.keyboard.press("Escape");
    const word = (text: string) => ide.source.locator(".view-line span span", { hasText: text }).first();
    await ide.expectHover(word("softmax"), /softmax\(dim\?: number[^]*sum to 1/);
    await ide.expectHover(word("item"), /An await is missing/);
    await ide.expectHover(word("gt"), /A tensor is an object/);

    // Another project takes the files from under the checker.
    await ide.open("import { two } from './two.ts';\ntwo.nonsense();", {
      files: { "two.ts": "export const two = 2;" },
    });
    await ide.expectHover(word("nonsense"), /does not exist on type '2'/);
    await word("nonsense").click({ button: "right" });
    await expect(page.locator(".monaco-menu-container .monaco-scrollable-element")).toHaveCSS(
      "background-color",
      "rgb(255, 255, 255)",
    );
    await page.keyboard.press("Escape");
    await ide.line("two.nonsense").click({ position: { x: 8, y: 8 } });
    await page.keyboard.press("F12");
    await expect(ide.line("export const two")).toBeVisible();

    // An error goes when its cause in another file does, and a rename takes the imports along.
    await ide.replace("export const two = { nonsense() {} };");
    await ide.command("rename the source file");
    await page.getByLabel("File name").fill("three");
    await page.keyboard.press("Enter");
    await ide.button("main.ts").click();
    await expect(ide.line("./three.ts")).toBeVisible();
    await ide.write(
      `import { two } from './three.ts';\ntwo.later();\nplay.plot("Loss", 0, await torch.ones([]).item());`,
    );
    await expect.poll(() => ide.markedLines("squiggly-error")).toBe("two.later();");
    await ide.run("failed");
    await ide.button("three.ts").click();
    await ide.replace("export const two = { later() {} };");
    await ide.button("main.ts").click();
    await expect(ide.line("two.later")).toBeVisible();
    await expect(ide.source.locator(".squiggly-error, .error-line")).toHaveCount(0);
  },
);

test("the gallery can be searched, and an example never replaces the user's work", async ({ ide, page }) => {
  await ide.visit();
  await ide.replace("// my own work");
  await ide.button("Examples").click();
  await page.getByLabel("Search examples").fill("no such thing at all");
  await expect(page.getByRole("dialog")).toContainText("No example");
  await page.getByLabel("Search examples").fill("nanogpt karpathy");
  await page.keyboard.press("Enter");
  await expect(ide.line("// nanoGPT")).toBeVisible();
  await ide.button(/^Projects/).click();
  await page.getByRole("listitem").getByRole("button").first().click();
  await expect(ide.line("my own work")).toBeVisible();
});

test("several files are kept across reloads and tabs, exported and imported", async ({ ide, page, context, site }) => {
  await ide.open("import { answer } from './maths.ts';\nconsole.log('answer', answer);");
  await ide.button("New file").click();
  await page.getByLabel("File name").fill("maths");
  await page.keyboard.press("Enter");
  await expect(ide.source.getByRole("textbox")).toBeFocused();
  await ide.replace("export const answer: number = 42;");
  await ide.drop("notes.txt", "kept");
  await expect(await ide.show("Files")).toContainText("notes.txt");
  await ide.show("Console");
  await page.reload();
  await ide.run();
  await expect(ide.console).toContainText("answer 42");

  const other = new Ide(await context.newPage(), site.url);
  await other.visit();
  await other.button("maths.ts").click();
  await other.replace("export const answer = 43;");
  await ide.button("maths.ts").click();
  await expect(ide.line("answer = 43")).toBeVisible();
  await other.page.close();

  await ide.button(/^Projects/).click();
  const archive = await ide.download(ide.button("Export"));
  await ide.button(/^Delete Test/).click();
  await expect(page.getByRole("dialog")).toContainText("Nothing yet");
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), ide.button("Import").click()]);
  await chooser.setFiles({ name: "Test.brazier.zip", mimeType: "application/zip", buffer: archive });
  await expect(await ide.show("Files")).toContainText("notes.txt");
  await ide.show("Console");
  await ide.run();
  await expect(ide.console).toContainText("answer 43");
});

test("run on edit waits until the user has run the project by hand", FRESH, async ({ ide, page }) => {
  await ide.open("console.log('first');");
  await ide.command("run on edit");
  await ide.write("console.log('second');");
  await page.waitForTimeout(1500);
  await expect(ide.status).toHaveAttribute("data-status", "idle");
  await page.keyboard.press("ControlOrMeta+Enter");
  await expect(ide.console).toContainText("second");
  await ide.write("console.log('third');");
  await expect(ide.console).toContainText("third");
});

test("a run brings forward its job's layout, whose panels can be moved, kept and reset", async ({ ide, page }) => {
  const shown = () => page.locator("[data-panel]:visible").evaluateAll((all) => all.map((item) => item.dataset.panel));
  const groupOf = (title: string) => page.getByRole("tablist").filter({ hasText: title });
  await ide.open("torch.compile((x: torch.Tensor) => x.sin())(torch.ones([2]));");
  await expect.poll(shown).toEqual(["editor"]);
  await ide.run();
  await expect.poll(shown).toEqual(["editor", "graph", "kernels"]);
  await ide.write('play.plot("Curve", 0, 1); console.log(torch.ones([2]).sin());');
  await ide.run();
  await expect.poll(shown).toEqual(["editor", "charts", "console"]);
  await ide.button("Inspect").click();
  await ide.run();
  await expect.poll(shown).toEqual(["editor", "console", "graph", "kernels"]);
  for (const [width, panels, least] of [
    [1280, 3, 680],
    [1440, 4, 490],
  ]) {
    await page.setViewportSize({ width, height: 900 });
    await expect.poll(shown).toHaveLength(panels);
    await expect.poll(async () => (await ide.panel("graph").boundingBox())?.width).toBeGreaterThan(least);
  }

  await page.getByRole("tab", { name: "Profile" }).dragTo(ide.panel("kernels"));
  await expect(groupOf("Kernels")).toContainText("Profile");
  await page.keyboard.press("Alt+Shift+Digit2");
  await ide.command("move the panel to the right");
  await expect.poll(async () => (await ide.console.boundingBox())?.x).toBeGreaterThan(700);
  await page.reload();
  await ide.show("Kernels");
  await expect(groupOf("Kernels")).toContainText("Profile");
  await ide.command("reset the layout");
  await ide.show("Kernels");
  await expect(groupOf("Kernels")).not.toContainText("Profile");
});

test("the layout that version 1 saved still opens", FRESH, async ({ ide, page }) => {
  await page.addInitScript(
    (layout) => window === top && localStorage.setItem("brazier.layout.1", layout),
    FIRST_LAYOUT,
  );
  await ide.open('play.plot("Curve", 0, 1); torch.ones([2]).sin();');
  await ide.run();
  await expect(ide.button("Saved")).toHaveAttribute("aria-pressed", "true");
  for (const id of ["charts", "graph", "kernels"]) await expect(ide.panel(id)).toBeVisible();
});

test(
  "the console is copied whole, commands reach the settings, and the manual is at hand",
  FRESH,
  async ({ ide, page, context }) => {
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await ide.open("for (let i = 0; i < 500; i++) console.log(i);");
    await ide.run();
    const copied = async () => (await page.evaluate(() => navigator.clipboard.readText())).split("\n").length;
    await page.getByRole("log").press("ControlOrMeta+a");
    await page.keyboard.press("ControlOrMeta+c");
    await expect.poll(copied).toBe(500);
    await page.evaluate(() => navigator.clipboard.writeText(""));
    await ide.button("Copy all").click();
    await expect.poll(copied).toBe(500);

    await ide.command("theme dark");
    await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
    await ide.command("device webgpu");
    await expect(page.getByTestId("device")).toContainText("webgpu");

    await ide.button("Manual").click();
    await page.getByLabel("Search the manual").fill("whole training step");
    await page.getByRole("button", { name: /^A whole training step/ }).click();
    await page.locator("[data-sample]", { hasText: "fullgraph" }).first().getByRole("button").click();
    await ide.run();
    await expect(ide.console).toContainText(/\d\.\d/);
  },
);
