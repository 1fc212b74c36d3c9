import { expectAccessible } from "./support/accessibility.ts";
import { expect, FRESH_AND_LONG, LONG, test } from "./support/fixtures.ts";
import { raceOwn, storedEdits } from "./support/kernels.ts";
import { CNN, INFERENCE } from "./support/loops.ts";
import { ON_GPU } from "./support/scripts.ts";

const SIGMOID = `import * as tl from "brazier/lang";
export const kernel = tl.kernel("mine", { in0: tl.pointer, out1: tl.pointer }, ({ in0, out1 }) => {
  const [at, mask] = [tl.arange(0, 16), tl.arange(0, 16).lt(8)];
  const below = tl.exp(tl.load(in0.add(at), { mask }).neg()).add(1);
  tl.store(out1.add(at), below.div(below).div(below), { mask });
});
export const grid = [1];`;

test(
  "a pasted script goes to a ladder, a link, and a second reader",
  FRESH_AND_LONG,
  async ({ ide, page, context }) => {
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await page.goto(ide.url);
    await page.getByRole("button", { name: /^Paste your PyTorch/ }).click();
    await ide.replace(CNN);
    const panel = await ide.speedUp();
    const rung = (name: string) => page.getByRole("table", { name: "Ladder" }).getByRole("row", { name }).first();
    await expect(rung("as written")).toContainText(/s ± .*iB.*baseline/);
    await expect(rung("compiled")).toContainText(/×.*agree/);
    await expect(panel.getByRole("region", { name: "Where the time goes" })).toContainText(/matrix products \d/);
    await expect(await ide.show("Files")).toContainText("No data files");
    await expectAccessible(page, "[data-panel=speedup]");

    await rung("reduce-overhead").click();
    await expect(panel.getByRole("region", { name: "Changes" })).toContainText(
      '+     model.compile(mode="reduce-overhead")',
    );
    await ide.button("Apply").click();
    await ide.button("compiled").click();
    await ide.button("Apply").click();
    await expect(ide.source).toContainText("model.compile()");
    await expect(ide.source).not.toContainText("reduce-overhead");

    await ide.button("Share").click();
    await page.getByRole("textbox", { name: "Title" }).fill("A small CNN");
    await page.getByLabel("A note for the reader").fill("Does it pay on | yours?");
    await page.keyboard.press("Escape");
    const link = await ide.shareLink();
    await page.setViewportSize({ width: 375, height: 740 });
    await page.goto(ide.url + link);
    const report = page.getByRole("region", { name: "Report" });
    await expect(report).toContainText(/A small CNN.*Does it pay on \| yours\?/s);
    await expect(page.getByRole("table", { name: "Ladder" })).toBeInViewport({ ratio: 1 });
    await ide.button("Run on my device").click();
    await expect(ide.button("Stop timing")).toBeVisible();
    await expect(ide.button("Stop timing")).toBeHidden({ timeout: 300_000 });
    const everyone = page.getByRole("region", { name: "Everyone's devices" });
    await expect(everyone.getByRole("row").first()).toContainText(/Author.*You/s);
    await expect(everyone.getByRole("row", { name: /^compiled/ }).first()).toContainText(
      /s \([\d.]+×\).*s \([\d.]+×\)/,
    );
    await expectAccessible(page, "main");

    await ide.button("Copy as Markdown").click();
    await expect(report).toContainText("Copied the Markdown");
    const markdown = await page.evaluate(() => navigator.clipboard.readText());
    expect(markdown).toMatch(
      /^### A small CNN\n\nDoes it pay on \\\| yours\?.*\| compiled \| .*× \| agree.*\(http.*#v1/s,
    );
    await ide.button("Copy as a picture").click();
    await expect(report).toContainText("Copied the picture");
    await ide.button("Copy a frame").click();
    await expect(report).toContainText("Copied the frame");
    await page.setContent(await page.evaluate(() => navigator.clipboard.readText()));
    await expect(page.frameLocator("iframe").getByRole("table", { name: "Ladder" })).toContainText("compiled");
  },
);

test("an inference loop gets attention and int8 rungs, and a script with no step a reason", async ({ ide }) => {
  await ide.open(INFERENCE);
  const panel = await ide.speedUp();
  for (const name of ["compiled", "math attention", "memory-efficient attention", "int8 weights"]) {
    await expect(panel.getByRole("row", { name }).first()).toContainText(/×.*agree/);
  }
  await ide.open("torch.ones([2]).sum();");
  await ide.speedUp();
  await expect(panel.getByRole("alert")).toContainText("neither calls backward()");
});

test("a block program takes a kernel's place, is marked, and is a rung", LONG, async ({ ide, page }) => {
  const script = `const model = new torch.nn.Sequential(new torch.nn.Linear(4, 4), new torch.nn.Sigmoid());
console.log(model(torch.zeros([2, 4])).max().lt(0.1));`;
  await ide.open(script);
  await ide.run();
  await raceOwn(ide, "sigmoid", () => SIGMOID.replace("tl.exp(", "tl.exq("));
  const verdict = page.getByRole("status", { name: "Race result" });
  await expect(verdict).toContainText(/Line 4: .*exq/);
  await ide.replace(SIGMOID.replace("lt(8)", "lt(7)"), page.getByTestId("shader"));
  await ide.button("Race").click();
  await expect(verdict).toContainText("differ");
  await expect(page.getByLabel("Use it in runs")).toBeHidden();
  await ide.replace(SIGMOID, page.getByTestId("shader"));
  await ide.button("Race").click();
  await page.getByLabel("Use it in runs").check();
  await ide.run();
  await expect(ide.console).toContainText("False");
  await expect((await ide.show("Kernels")).getByRole("row", { name: "yours" })).toHaveCount(1);
  await ide.button("Speed it up").click();
  await expect(ide.panel("speedup").getByRole("row", { name: "your kernels" })).toContainText(/×.*agree/);
  await ide.button("Stop").click();

  const [edit] = await storedEdits(page);
  await ide.open(script, { edits: [{ ...edit, edited: SIGMOID.replace("add(1)", "add(100)") }] });
  await ide.run();
  await expect(ide.console).toContainText("True");
  await ide.write(script.replace("[2, 4]", "[3, 4]"));
  await ide.run();
  await expect(ide.console).toContainText("False");
  await expect(page.getByRole("status").filter({ hasText: "no longer fits" })).toBeVisible();
});

test("a kernel that is kept runs and is marked, until it no longer fits", async ({ ide, page }) => {
  const script =
    "const f = torch.compile((x: torch.Tensor) => x.abs().add(1.5).floor());\nconsole.log(f(torch.ones([4])));";
  await ide.open(script, ON_GPU);
  await ide.run();
  await ide.line("torch.compile").click();
  await ide.button("Edit and race").click();
  await page.getByTestId("shader").click();
  await page.keyboard.press("ControlOrMeta+End");
  await page.keyboard.insertText("\n// mine");
  await ide.button("Race").click();
  await page.getByLabel("Use it in runs").check();

  // Only an edit that gives other numbers can show that it ran, and no race lets one of those be kept.
  const [edit] = await storedEdits(page);
  expect(edit.kept).toBe(true);
  await ide.open(script, { ...ON_GPU, edits: [{ ...edit, edited: edit.edited.replaceAll("floor(", "ceil(") }] });
  await ide.run();
  await expect(ide.console).toContainText("tensor([3., 3., 3., 3.]");
  await expect((await ide.show("Kernels")).getByRole("row", { name: "floor" })).toContainText("yours");
  await ide.write(script.replace("abs", "relu"));
  await ide.run();
  await expect(ide.console).toContainText("tensor([2., 2., 2., 2.]");
  await expect(page.getByRole("status").filter({ hasText: "no longer fits" })).toBeVisible();
});
