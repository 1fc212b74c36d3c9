/** Prints every kernel that some programs make the engine build, and their results, as JSON. It uses public names alone. */
import { createHash } from "node:crypto";
import { globals } from "webgpu";
import { Gpt } from "../../../engine/bench/gpt.ts";
import * as torch from "../../../engine/index.ts";
import { generateProgram } from "../../../engine/torch/compile/testing/generator.ts";
import { runProgram } from "../../../engine/torch/compile/testing/programs.ts";
import { openDevice } from "../../support/device.ts";
import { offerStandIn } from "./stand-in.ts";

export interface Entry {
  readonly program: string;
  readonly kind: "shader" | "module" | "result";
  readonly text: string;
}

interface Setting {
  readonly device: string;
  /** Multiplies the models' sizes. */
  readonly scale: number;
  readonly dtype: "float32" | "float16";
  readonly seeds: number;
}

/** A software adapter builds shaders slowly, and has no subgroup matrices. */
const ADAPTERS: Record<string, Setting[]> = {
  own: [
    { device: "cpu", scale: 1, dtype: "float32", seeds: 150 },
    { device: "webgpu", scale: 1, dtype: "float32", seeds: 8 },
  ],
  "stand-in": [
    { device: "webgpu", scale: 4, dtype: "float32", seeds: 0 },
    { device: "webgpu", scale: 4, dtype: "float16", seeds: 0 },
  ],
};

const { nn } = torch;
const entries: Entry[] = [];
let program = "";

function recordShader(code: string): void {
  // The library's build leaves out some comments.
  entries.push({ program, kind: "shader", text: code.replace(/\n *\/\/.*/g, "") });
}

function recordKernels(): void {
  const { prototype } = (globals as { GPUDevice: { prototype: GPUDevice } }).GPUDevice;
  const { createShaderModule } = prototype;
  prototype.createShaderModule = function (descriptor) {
    recordShader(descriptor.code);
    return createShaderModule.call(this, descriptor);
  };
  WebAssembly.Module = new Proxy(WebAssembly.Module, {
    construct(Module, [bytes]: [Uint8Array<ArrayBuffer>]) {
      entries.push({ program, kind: "module", text: createHash("sha256").update(bytes).digest("hex") });
      return new Module(bytes);
    },
  });
}

async function train(model: torch.nn.Module, dtype: Setting["dtype"], lossOf: () => torch.Tensor): Promise<unknown> {
  const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 1e-2 });
  const step = torch.compile(() => {
    optimizer.zero_grad();
    const loss = dtype === "float32" ? lossOf() : torch.autocast({ dtype }, lossOf);
    loss.backward();
    nn.utils.clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
    return loss.detach();
  });
  return [await step().item(), await step().item(), await step().item()];
}

function trainGpt({ scale, dtype }: Setting): Promise<unknown> {
  const sizes = { layers: 1, heads: 2, width: 32 * scale, block: 16 * scale, vocabulary: 600 };
  const model = new Gpt({ ...sizes, bias: true, tied: true, gelu: "tanh" });
  const ids = torch.randint(600, [4 * scale, sizes.block]);
  return train(model, dtype, () => model(ids, ids));
}

function trainConvolutions({ scale, dtype }: Setting): Promise<unknown> {
  const width = 16 * scale;
  const layers = [new nn.Conv2d(4, width, 3), new nn.BatchNorm2d(width), new nn.ReLU(), new nn.Conv2d(width, width, 3)];
  const [model, images] = [new nn.Sequential(...layers), torch.randn([8, 4, 34, 34])];
  return train(model, dtype, () => model(images).square().mean());
}

async function attend({ scale, dtype }: Setting): Promise<unknown> {
  const { create_block_mask, flex_attention } = nn.attention.flex_attention;
  const mask = create_block_mask((_b, _h, i, j) => i.ge(j), null, null, 256, 256);
  const q = torch.randn([1, 2, 256, 16 * scale], { dtype, requires_grad: true });
  const plain = nn.functional.scaled_dot_product_attention(q, q, q, { is_causal: true });
  const [gradient] = torch.autograd.grad(
    [
      flex_attention(q, q, q, (score) => score.tanh(), mask)
        .mul(plain)
        .sum(),
    ],
    [q],
  );
  return gradient.norm().item();
}

function quantize(): Promise<unknown> {
  const { convert_fx, get_default_qconfig_mapping, prepare_fx } = torch.ao.quantization;
  const [model, images] = [new nn.Sequential(new nn.Conv2d(8, 16, 3), new nn.ReLU()), torch.randn([2, 8, 10, 10])];
  const prepared = prepare_fx(model.eval(), get_default_qconfig_mapping("x86"), [images]);
  prepared(images);
  return convert_fx(prepared)(images).sum().item();
}

const [adapter] = process.argv.slice(2);
if (adapter === "stand-in") offerStandIn(recordShader);
recordKernels();
for (const setting of ADAPTERS[adapter]) {
  const { device, dtype, seeds } = setting;
  await openDevice({ device, threads: 1 });
  const programs = new Map([
    ["a GPT", trainGpt],
    ["convolutions", trainConvolutions],
    ["attention", attend],
    ["int8", quantize],
  ]);
  for (let seed = 0; seed < seeds; seed++)
    programs.set(`random program ${seed}`, async () => runProgram(await generateProgram(seed), {}));
  for (const [name, run] of programs) {
    program = `${name} in ${dtype} on ${adapter === "own" ? device : "the stand-in"}`;
    torch.manual_seed(0);
    const result = await run(setting);
    const text = JSON.stringify(result, (_, value: unknown) => (typeof value === "bigint" ? `${value}` : value));
    if (adapter === "own") entries.push({ program, kind: "result", text });
  }
}
// Dawn can keep the process alive.
process.stdout.write(JSON.stringify(entries), () => process.exit(0));
