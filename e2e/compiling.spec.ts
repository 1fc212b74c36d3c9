import { readFileSync } from "node:fs";
import { expect, LONG, test } from "./support/fixtures.ts";
import { ON_GPU } from "./support/scripts.ts";

const example = (path: string): string => readFileSync(`app/examples/${path}.ts`, "utf8");

test("graph breaks, recompiles, guards and the choice of attention are shown with their reasons", async ({ ide }) => {
  await ide.open(`const f = torch.compile(async (x: torch.Tensor) => {
  const y = x.sin();
  const total = await y.sum().item();
  return y.add(total);
});
const g = torch.compile((x: torch.Tensor) => x.cos());
await f(torch.ones([4]));
g(torch.ones([4]));
g(torch.ones([4, 2]));`);
  await ide.run();
  await expect.poll(() => ide.markedLines("warning-line")).toMatch(/item\(\);[^]*Graph break/);
  await expect.poll(() => ide.markedLines("warning-line")).toContain("Recompiled");

  await ide.open(example("compiler/3-dynamic-shapes"));
  await ide.run();
  const graph = ide.panel("graph");
  await expect(graph.getByLabel("Program").locator("option")).toHaveText([
    ...["automatic (1)", "dynamic", "fixed (1)", "automatic (2)"],
    ...["fixed (2)", "fixed (3)", "fixed (4)", "pool"],
  ]);
  await graph.getByLabel("Program").selectOption({ label: "dynamic" });
  await expect(graph.getByRole("status", { name: "Graph details" })).toContainText(/guards.*s0/);

  await ide.open(`const q = torch.randn([1, 1, 4, 8]);
torch.nn.functional.scaled_dot_product_attention(q, q, q, torch.zeros([4, 4]));`);
  await ide.run();
  await expect(ide.line("scaled_dot")).toBeVisible();
  await expect(ide.source).toContainText("EFFICIENT_ATTENTION");
  const why = /FLASH_ATTENTION.did.not.run:.it.takes.no.attn_mask/;
  await ide.expectHover(ide.source.getByText("scaled_dot_product_attention"), why);
  await ide.line("scaled_dot").click();
  await expect(graph.getByRole("status", { name: "Graph details" })).toContainText(why);
});

test("a script that the minifier wrote runs, and shows its fault", async ({ ide }) => {
  await ide.open(example("compiler/5-minifier"));
  await ide.run();
  await ide.show("Files");
  const script = (await ide.download(ide.button("Download minified.txt"))).toString();
  expect(script).not.toContain("sin");
  await ide.open(script);
  await ide.run();
  await ide.show("Console");
  await expect(ide.console).toContainText("Tensor 0 differs");
});

test(
  "max-autotune shows its progress, and its choices are kept unless a link made them",
  LONG,
  async ({ ide, page }) => {
    const script = `const f = torch.compile((x: torch.Tensor) => x.matmul(x), { mode: "max-autotune" });
await f.warmup(torch.ones([128, 128]));`;
    const line = ide.console.locator(".console-line > span");
    const kept = () => page.evaluate(() => Object.keys(localStorage).filter((key) => key.includes("tuning")));
    await ide.open(script, ON_GPU);
    await ide.run();
    await expect(line).toHaveText(/^max-autotune 1\/1: \S+ uses (?!.*known)/);
    expect(await kept()).toEqual([]);

    await ide.write(`${script}\n`);
    await page.reload();
    await ide.run();
    await expect(line).toHaveText(/uses (?!.*known)/);
    const choice = await line.textContent();
    await ide.run();
    await expect(line).toHaveText(`${choice} (known)`);
    expect(await kept()).toEqual([expect.stringContaining("swiftshader")]);
    await ide.command("forget tuned");
    expect(await kept()).toEqual([]);
  },
);
