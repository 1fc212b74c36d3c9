/** Verdicts and figures that a user would pass on. */
import { expect, LONG, test } from "./support/fixtures.ts";
import { storedEdits } from "./support/kernels.ts";
import { ON_GPU } from "./support/scripts.ts";

const WRONG_KERNELS = [
  [
    "torch.compile(() => torch.nn.functional.gelu(x))();",
    [/.*out1\[x[^\]]*\] =.*/, ""],
    ["@workgroup_size(64)", "@workgroup_size(16)"],
  ],
  ["torch.compile(() => x.mul(0.125).masked_fill(mask, -1e9))();", ["uniforms.scalar1", "0.0"]],
  ["torch.compile(() => x.argmax(1))();", [/(out1\[group\] = \w+\(\w+)/, "$1 + 1"]],
  [
    `torch.compile(() => { m.mul_(0.9).add_(grad.mul(0.1)); v.mul_(0.999).add_(grad.square().mul(0.001));
      x.sub_(m.mul(10).div(v.mul(1000).sqrt().add(1e-8)).mul(1e-4)); })();`,
    // Both moments start at 0, so the first step is right without them.
    [/select\(vec4f\(0\.0\), inout[02]\[.*/g, "vec4f(0.0);"],
  ],
] as const;

test(
  "Race finds a lost store, too few threads, a scale of 0, a wrong index and Adam without its moments",
  LONG,
  async ({ ide, page }) => {
    const inputs = `const [x, grad] = [torch.randn([2, 3000]), torch.randn([2, 3000])];
const [m, v] = [torch.zeros_like(x), torch.zeros_like(x)];
const mask = x.gt(0);`;
    const [shader, verdict] = [page.getByTestId("shader"), page.getByRole("status", { name: "Race result" })];
    for (const [call, ...edits] of WRONG_KERNELS) {
      await ide.open(`${inputs}\n${call}`, ON_GPU);
      await ide.run();
      await ide.line("torch.compile").click();
      await ide.button("Edit and race").click();
      await ide.replace(" ", shader);
      const { original } = (await storedEdits(page)).find(({ edited }) => edited === " ") ?? { original: "" };
      for (const [from, to] of edits) {
        expect(original).toMatch(from);
        await ide.replace(original.replace(from, to), shader);
        await ide.button("Race").click();
        await expect(verdict).not.toContainText("edited it since");
        await expect(verdict).toContainText(/Outputs.?differ/);
      }
    }
  },
);

test("benchmark judges a write in place, keeps its first variant as the baseline, and titles apart", async ({
  ide,
}) => {
  await ide.open(`const grow = (x: torch.Tensor) => x.mul_(1.01);
const inputs = () => [torch.randn([64])];
await play.benchmark("Same", { inputs, variants: { eager: grow, compiled: torch.compile(grow) } });
await play.benchmark("Same", { inputs, variants: { first: grow, "64": grow } });`);
  await ide.run();
  const rows = (title: string) => ide.page.getByRole("figure", { name: title, exact: true }).locator("tbody tr");
  await expect(rows("Same")).toHaveText([/^eager.*baseline/, /^compiled.*agree/]);
  await expect(rows("Same (2)")).toHaveText([/^first.*baseline/, /^64.*agree/]);
});

test("a thinned scatter is still one cloud, and nonzero has its result's type", async ({ ide, page }) => {
  await ide.open(`play.plot("Cloud", torch.randn([25_000]), torch.randn([25_000]), { scatter: true });
const found = torch.tensor([0, 3, 4]).nonzero();`);
  await ide.run();
  await expect(ide.line("nonzero")).toContainText("i64[2,1]");
  const dots = page.locator("[data-series=Cloud] circle");
  await expect(dots).toHaveCount(2000);
  const heights = await dots.evaluateAll((all) => all.map((dot) => Number(dot.getAttribute("cy"))));
  const mean = (values: number[]) => values.reduce((sum, value) => sum + value) / values.length;
  const centre = mean(heights);
  const deviation = Math.sqrt(mean(heights.map((height) => (height - centre) ** 2)));
  // Of a normal distribution, 38% lies within half a deviation.
  expect(mean(heights.map((height) => Number(Math.abs(height - centre) < deviation / 2)))).toBeCloseTo(0.38, 1);
});

test("a step's profile adds up to its time, with what lies outside the kernels", async ({ ide, page }) => {
  await ide.open(
    `const x = torch.randn([64]);
for (let step = 0; step < 12; step++)
  await play.timed("Step", "slow host", () => {
    for (const end = performance.now() + 40; performance.now() < end; );
    return x.sin();
  });`,
    ON_GPU,
  );
  await ide.run();
  const time = await page.locator("[data-rung] text").nth(1).textContent();
  const split = (await ide.show("Profile")).getByRole("region", { name: "Where a step's time goes" });
  await expect(split).toContainText(`One step: ${time}`);
  await expect(split).toContainText(/idle device (([6-9]|10)\d)%.*elementwise/);
});
