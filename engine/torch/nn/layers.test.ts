import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { isPlainObject } from "../../core/tree.ts";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
type Stored = { shape: number[]; values: number[] };
type Case = { name: string; args: unknown[]; inputs: unknown[]; training: boolean; printed: string; keys: string[] };
const cases: (Case & Record<"outputs" | "grads" | "buffers", Stored[]>)[] = JSON.parse(
  gunzipSync(readFileSync(new URL("testing/layers.json.gz", import.meta.url))).toString(),
);

/** The recorder's values. */
function wave(shape: number[], seed: number) {
  const length = shape.reduce((count, size) => count * size, 1);
  return torch.tensor(Float32Array.from({ length }, (_, i) => Math.sin(i * i * 0.37 + i * 1.3 + seed))).reshape(shape);
}

function build(value: unknown, leaves: torch.Tensor[]): unknown {
  if (Array.isArray(value)) return value.map((entry) => build(entry, leaves));
  if (!isPlainObject(value)) return value;
  if (value.wave)
    return leaves[
      leaves.push(
        wave(value.wave as number[], 100 + leaves.length)
          .detach()
          .requires_grad_(),
      ) - 1
    ];
  if (value.values) return torch.tensor(value.values as number[], { dtype: value.dtype as "int64" });
  return Object.fromEntries(Object.entries(value).map(([name, entry]) => [name, build(entry, leaves)]));
}

function create({ name, args, training }: Case): torch.nn.Module {
  if (!(name in nn)) return Object.assign(new nn.Module(), { forward: Reflect.get(nn.functional, name) });
  return (Reflect.construct(Reflect.get(nn, name), build(args, []) as unknown[]) as torch.nn.Module).train(training);
}

/** Building shaders is slow, so a GPU gets the modules whose kernels are most unlike the other operators'. */
const ON_GPU = /^(Conv2d|ConvTranspose2d|MaxPool2d|BatchNorm2d|LSTMCell)$/;

describe.each(SETUPS)("on $device, $mode", ({ device, mode, wrap }) => {
  const chosen = device === "cpu" ? cases : cases.filter(({ name }) => mode === "eager" && ON_GPU.test(name));
  test.each(
    device === "cpu" || mode === "eager" ? chosen : cases.filter(({ name }) => name === "TransformerEncoderLayer"),
  )("$name $args matches PyTorch", (given) =>
    torch.device(device, async () => {
      const module = create(given);
      module.parameters().forEach((parameter, seed) => parameter.detach().copy_(wave(parameter.shape, seed).mul(0.5)));
      const leaves: torch.Tensor[] = [];
      const inputs = build(given.inputs, leaves) as never[];
      const outputs = [wrap((...args: never[]) => module(...args))(...inputs)]
        .flat(2)
        .filter((x) => x instanceof torch.Tensor);
      const terms = outputs.flatMap((x, i) => (x.requires_grad ? [x.mul(wave(x.shape, 200 + i)).sum()] : []));
      if (terms.length > 0) torch.stack(terms).sum().backward();
      const found = [...outputs, ...[...leaves, ...module.parameters()].map(({ grad }) => grad), ...module.buffers()];
      const expected = [...given.outputs, ...given.grads, ...given.buffers];
      expect(found.map((x) => x?.shape)).toEqual(expected.map((x) => x.shape));
      for (const [i, x] of found.entries()) await expectClose(x, expected[i].values, { rtol: 1e-4, atol: 2e-5 });
    }),
  );
});

test.each(cases.filter(({ name }) => name in nn))("$name $args has PyTorch's printed form and keys", (given) => {
  const module = create(given);
  expect([String(module), Object.keys(module.state_dict())]).toEqual([given.printed, given.keys]);
});
