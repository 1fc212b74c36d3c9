/** "Speed it up" on more kinds of script, and each finding on a script with its fault and on the mended one. */
import { expect, FRESH, test } from "../support/fixtures.ts";
import { Ide } from "../support/ide.ts";
import { raceOwn } from "../support/kernels.ts";
import { INFERENCE, RNN, TRAINING, TRANSFORMER } from "../support/loops.ts";
import { ON_GPU } from "../support/scripts.ts";

const ONE_CALL = `import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8))
with torch.no_grad():
    print(model(torch.randn(16, 64)).shape)`;
const ONE_CALL_TS = `const model = new torch.nn.Sequential(new torch.nn.Linear(64, 8));
torch.scope(() => torch.no_grad(() => model(torch.randn([16, 64]))).sum());`;
const SHORT_PYTHON = `import torch
model = torch.nn.Linear(8, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(8):
    loss = model(torch.randn(8, 8).cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()`;
const SHORT = TRAINING.replace("step < 150", "step < 14").replace("[64, 32]", "[8, 32]");

const SCRIPTS = [
  ["a transformer", TRANSFORMER, { version: 2 }, "math attention"],
  ["an RNN", RNN, { version: 2 }, "compiled"],
  ["a training loop", TRAINING, {}, "compiled, reduce-overhead"],
  ["an inference loop", INFERENCE, {}, "int8 weights"],
  ["one call in Python", ONE_CALL, { version: 2 }, "int8 weights"],
  ["one call in TypeScript", ONE_CALL_TS, {}, "int8 weights, compiled"],
  ["a training loop on a GPU", SHORT, ON_GPU, "on the CPU"],
  ["a Python loop on a GPU", SHORT_PYTHON, { ...ON_GPU, version: 2 }, "float16, compiled"],
] as const;

for (const [name, script, options, rung] of SCRIPTS) {
  test(`${name} goes from paste to a ladder whose rungs agree, and to a reader`, FRESH, async ({ ide, browser }) => {
    await ide.open("", options);
    await ide.replace(script.startsWith("const") ? `import * as torch from "brazier";\n${script}` : script);
    const table = (await ide.speedUp()).getByRole("table", { name: "Ladder" });
    await expect(table).toContainText(rung);
    const verdicts = await table.locator("tbody td:last-child").allTextContents();
    expect(
      verdicts.filter((verdict) => !/^(baseline|agree)/.test(verdict)),
      await table.innerText(),
    ).toEqual([]);
    const reader = new Ide(await browser.newPage({ serviceWorkers: "block" }), ide.url);
    await reader.page.goto(ide.url + (await ide.shareLink()));
    await expect(reader.page.getByRole("table", { name: "Ladder" })).toContainText(rung);
    await reader.button("Run on my device").click();
    const row = reader.page.getByRole("region", { name: "Everyone's devices" }).getByRole("row", { name: rung });
    await expect(row.first()).toContainText(/s \([\d.]+×\).*s \([\d.]+×\)/, { timeout: 600_000 });
    await reader.page.close();
  });
}

/** A loop around a model whose `forward` has these statements. */
const around = (forward: string, { input = "torch.randn([64, 64])", after = "", width = 64, compile = false } = {}) =>
  `class Net extends torch.nn.Module {
  layer = new torch.nn.Linear(64, ${width});
  forward(x: torch.Tensor) {
    ${forward}
  }
}
const [net, F] = [new Net(), torch.nn.functional];
const run = ${compile ? "torch.compile(net, { dynamic: false })" : "net"};
const data = ${input};
for (let step = 0; step < 30; step++) {
  const y = torch.no_grad(() => run(data));
  ${after}
}`;

const PLAIN = "return this.layer(x);";
const HEADS = { input: "torch.randn([2, 2, 128, 64])" };
/** Work on the host that the GPU's could hide behind. Without it, a read costs less than two runs can differ by. */
const LOADING = "for (const end = performance.now() + 25; performance.now() < end; );";
const READING = around(PLAIN, { after: `await y.sum().item();\n  ${LOADING}` });
const BROKEN = "return this.layer(torch.compiler.disable((h: torch.Tensor) => h.tanh())(this.layer(x)));";
const GROWING = around(PLAIN, { compile: true }).replace("run(data)", "run(data.narrow(0, 0, 2 + (step % 5)))");
const FAULTS = [
  ["A read in the loop", READING, around(PLAIN, { after: LOADING }), ON_GPU],
  ["A graph break", around(BROKEN, { compile: true }), around(PLAIN, { compile: true }), {}],
  ["Recompiles", GROWING, GROWING.replace("dynamic: false", "dynamic: true"), {}],
  [
    "Attention by hand",
    around("return x.matmul(x.transpose(-2, -1)).div(8).softmax(-1).matmul(x);", HEADS),
    around("return F.scaled_dot_product_attention(x, x, x);", HEADS),
    {},
  ],
  [
    "A kernel far from its ceiling",
    around("return x.sort(0).values;", { input: "torch.randn([2048, 64])" }),
    around("return x.matmul(x);", { input: "torch.randn([384, 384])" }),
    {},
  ],
  ["A width that is not a multiple of 4", around(PLAIN, { width: 509 }), around(PLAIN, { width: 512 }), ON_GPU],
] as const;

for (const [finding, faulty, mended, options] of FAULTS) {
  test(`finds: ${finding}`, FRESH, async ({ ide }) => {
    for (const script of [faulty, mended]) {
      await ide.open(script, options);
      await ide.button("Speed it up").click();
      const split = ide.panel("speedup").getByRole("region", { name: "Where the time goes" });
      await expect(split).toBeVisible({ timeout: 120_000 });
      const found = split.getByRole("listitem").filter({ hasText: finding });
      if (script === faulty) await expect(found.first()).toContainText(/main\.ts:\d+.*\d [mµ]?s/, { timeout: 1000 });
      else await expect(found).toHaveCount(0, { timeout: 1000 });
    }
  });
}

const FUSED = `import torch
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.LayerNorm(8), torch.nn.Dropout(0.5)).to(device)
x = torch.randn(4, 16).to(device)
print("sums", *(f"{model(x).sum().item():.3f}" for _ in range(3)))`;

const PRODUCT = `import triton
import triton.language as tl

@triton.jit
def kernel(in0, in1, in2, out3):
    row, columns, depths = tl.program_id(0), tl.arange(0, 8), tl.arange(0, 16)
    weights = tl.load(in1 + 16 * columns[:, None] + depths[None, :])
    sums = tl.sum(weights * tl.load(in0 + 16 * row + depths)[None, :], 1)
    tl.store(out3 + 8 * row + columns, sums + tl.load(in2 + columns))

grid = (4,)`;

for (const [device, options] of [
  ["the CPU", {}],
  ["a GPU", ON_GPU],
] as const) {
  test(
    `Triton kernels take the place of a product, a norm and a dropout on ${device}`,
    FRESH,
    async ({ ide, page }) => {
      await ide.openPython(FUSED, options);
      await ide.run();
      const sums = await ide.console.getByText("sums").innerText();
      const mine = (starter: string): string => `${starter}\n# mine`;
      for (const [filter, rewrite] of [
        ["matmul", () => PRODUCT],
        ["layer_norm", mine],
        ["dropout", mine],
      ] as const) {
        await raceOwn(ide, filter, rewrite);
        await expect(page.getByRole("status", { name: "Race result" })).toContainText("agree");
        await page.getByLabel("Use it in runs").check();
      }
      await ide.run();
      await expect(ide.console).toContainText(sums);
      const kernels = await ide.show("Kernels");
      await kernels.getByLabel("Filter kernels").fill("");
      await expect(kernels.getByRole("row", { name: "yours" })).toHaveCount(3);
    },
  );
}
