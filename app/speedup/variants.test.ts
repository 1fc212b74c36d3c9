import { describe, expect, it } from "vitest";
import { hashFiles } from "../share/document.ts";
import { applyEdits, hunksOf, measuredFiles, movedLine } from "./edits.ts";
import { variantsOf } from "./variants.ts";

const GPU = { name: "webgpu", description: "", software: false };
const CPU = { name: "cpu", description: "", software: false };
const LINEAR = { op: "linear", types: ["float32[4, 4]"] };
const ATTENTION = { op: "scaled_dot_product_attention", types: [], remarks: ["FLASH_ATTENTION ran"] };

/** A line that ends in a comment `@Class` calls a model of that class. */
function variants(source: string, facts = {}) {
  const language = /^import .* from "/m.test(source) ? "typescript" : "python";
  const file = language === "python" ? "main.py" : "main.ts";
  const lines = source.split("\n").map((text, index) => ({ text, file, line: index + 1 }));
  const calls = lines.flatMap((site) =>
    / @(\w+)$/.test(site.text) ? [{ ...site, name: site.text.split("@").at(-1) }] : [],
  );
  const backwards = lines.filter(({ text }) => text.includes(".backward("));
  const files = { [file]: source };
  const all = variantsOf(
    { files, entry: file, calls, backwards },
    {
      language,
      calls: [LINEAR],
      isCompiled: false,
      device: GPU,
      other: CPU,
      hadGpu: true,
      hasKernels: false,
      ...facts,
    },
  );
  const edits = (name) => all.find((variant) => variant.name === name).edits;
  return {
    all,
    files,
    edits,
    backwards,
    names: all.map(({ name }) => name),
    code: (name) => applyEdits(files, edits(name))[file],
  };
}

const PYTHON = `from torch import nn, optim

def train(net, opt):
\tfor x, y in batches:
\t\tout = net(x)  # @Net
\t\tloss = criterion(
\t\t\tout, y)
\t\tloss.backward()
\t\tif ready:
\t\t\tnn.utils.clip_grad_norm_(net.parameters(), 1)
\t\t\topt.step()
\t\t\tscheduler.step()

model = Net().cuda()  # Net(
criterion = nn.MSELoss()
`;

describe("in Python", () => {
  it("offers what applies", () => {
    expect(variants(PYTHON).names).toEqual([
      "compiled",
      "compiled, reduce-overhead",
      "compiled, max-autotune",
      "float16",
      "float16, compiled",
      "on the CPU",
    ]);
    expect(variants(PYTHON, { device: CPU, other: undefined, calls: [ATTENTION] }).names).toEqual([
      "compiled",
      "compiled, reduce-overhead",
      "memory-efficient attention",
      "math attention",
    ]);
  });

  it("scales a loss, and unscales where the gradients are clipped", () => {
    const { code, files, edits, backwards } = variants(PYTHON);
    expect(code("float16, compiled")).toBe(`from torch import nn, optim
import torch
scaler = torch.amp.GradScaler()

def train(net, opt):
\tfor x, y in batches:
\t\twith torch.autocast("cuda", dtype=torch.float16):
\t\t\tout = net(x)  # @Net
\t\t\tloss = criterion(
\t\t\t\tout, y)
\t\tscaler.scale(loss).backward()
\t\tif ready:
\t\t\tscaler.unscale_(opt)
\t\t\tnn.utils.clip_grad_norm_(net.parameters(), 1)
\t\t\tscaler.step(opt)
\t\t\tscaler.update()
\t\t\tscheduler.step()

model = Net().cuda()  # Net(
model.compile()
criterion = nn.MSELoss()
`);
    expect(movedLine(files, edits("float16"), backwards[0])).toBe(11);
    expect(movedLine(files, edits("float16"), { file: "main.py", line: 5 })).toBe(8);
    expect(code("on the CPU")).toContain("Net().cpu()");
  });

  it("changes a torch.compile that is there, and no other compile", () => {
    const source = `import torch, re
re.compile("a")
@torch.compile
def f(x): return model(x)  # @Net
g = torch.compile(f, mode='max-autotune',)
h = torch.compile(f,)
model.compile()
`;
    const { code } = variants(source, { isCompiled: true });
    expect(code("compiled, reduce-overhead").match(/.*compile.*/g)).toEqual([
      're.compile("a")',
      '@torch.compile(mode="reduce-overhead")',
      'g = torch.compile(f, mode="reduce-overhead",)',
      'h = torch.compile(f, mode="reduce-overhead")',
      'model.compile(mode="reduce-overhead")',
    ]);
    expect(code("eager")).toContain("torch.compile(f, mode='max-autotune', disable=True)");
  });

  it("quantizes after the weights are loaded, and moves a script that never asks for a GPU", () => {
    const source = "import torch\nm = Net()\nm.load_state_dict(\n  state)\nm(x)  # @Net\n";
    const { code } = variants(source, { device: CPU, other: GPU });
    expect(code("int8 weights")).toMatch(/state\)\ntorch\.ao\.quantization\.quantize_dynamic\(m,.*\nm\(x\)/);
    expect(code("on the GPU")).toMatch(/^import torch\ntorch\.set_default_device\("cuda"\)\nm = /);
  });
});

describe("in TypeScript", () => {
  const around = (lines) => `import * as torch from "brazier";\nconst model = new Net();\n${lines}\n`;
  const half = (lines) =>
    variants(around(lines))
      .code("float16")
      .split("\n")
      .slice(-1 - lines.split("\n").length);
  const BLOCK = "torch.autocast({ dtype: torch.float16 }, () => ";

  it.each([
    ["const y = model(x).sum(); // @Net", `const y = ${BLOCK}model(x).sum()); // @Net`],
    ["console.log(await model(x).item()); // @Net", `console.log(await ${BLOCK}model(x).item())); // @Net`],
    ["const f = (x) => model(x); // @Net", `const f = (x) => ${BLOCK}model(x)); // @Net`],
    ["const y = model(await next()); // @Net", undefined],
    ["if (ok) ys.push(model(x)) // @Net", `if (ok) ${BLOCK}ys.push(model(x))) // @Net`],
  ])("puts a block around %s", (line, expected) => {
    if (expected) expect(half(line)[0]).toBe(expected);
    else expect(variants(around(line)).names).not.toContain("float16");
  });

  it("scales a loss that has no name", () => {
    const { code } = variants(around("F.mse_loss(model(x), y).backward(); // @Net\noptimizer.step();"));
    expect(code("float16")).toContain(
      `scaler.scale(${BLOCK}F.mse_loss(model(x), y))).backward(); // @Net\nscaler.step(optimizer);\nscaler.update();`,
    );
  });

  it("changes the options of a torch.compile that is there", () => {
    const source = around(
      'torch.compile((x) => { return model(x); }); // @Net\ntorch.compile(f, { mode: "default" });',
    );
    expect(variants(source, { isCompiled: true }).code("compiled, max-autotune")).toContain(
      '}, { mode: "max-autotune" }); // @Net\ntorch.compile(f, { mode: "max-autotune" });',
    );
  });
});

it("knows the measured files under any one rung, and shows its lines", () => {
  const { all, files, edits } = variants(PYTHON);
  const ladder = { code: hashFiles(files), rungs: [{ edits: [] }, ...all] };
  for (const rung of ladder.rungs) expect(measuredFiles(ladder, applyEdits(files, rung.edits)).files).toEqual(files);
  expect(measuredFiles(ladder, { "main.py": `${PYTHON}#` })).toBeUndefined();
  expect(hunksOf(files, { edits: edits("on the CPU") })).toEqual([
    {
      file: "main.py",
      line: 14,
      lines: [
        ["-", "model = Net().cuda()  # Net("],
        ["+", "model = Net().cpu()  # Net("],
      ],
    },
  ]);
});
