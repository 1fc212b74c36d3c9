/** Replays calls that scripts/record/structure.py recorded. Their inputs follow from seeds, and so can be large. */
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { expect } from "vitest";
import { type DType, isFloat, isHalf } from "../../core/dtype.ts";
import * as torch from "../../index.ts";

interface Made {
  readonly shape: number[];
  readonly dtype: DType;
  readonly low: number;
  readonly count: number;
  readonly scale: number;
  readonly seed: number;
}

interface Summary {
  readonly dtype: DType;
  readonly shape: number[];
  /** Evenly spaced elements, or all of a small tensor. */
  readonly samples: unknown[];
  /** The sum of the absolute values. */
  readonly magnitude: unknown;
}

export interface SeededCase {
  readonly op: string;
  readonly args: unknown[];
  readonly out?: Summary[];
  readonly grads?: Summary[];
  readonly error?: string;
}

export const SEEDED = JSON.parse(
  gunzipSync(readFileSync(new URL("../fixtures/structure.json.gz", import.meta.url))).toString(),
) as Record<string, SeededCase[]>;

function madeTensor({ shape, dtype, low, count, scale, seed }: Made): torch.Tensor {
  const values = new Float32Array(shape.reduce((product, size) => product * size, 1));
  for (let position = 0; position < values.length; position++) {
    let x = (position + Math.imul(seed, 0x9e3779b1)) | 0;
    x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
    x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
    values[position] = ((((x ^ (x >>> 16)) >>> 0) % count) + low) / scale;
  }
  return torch.tensor(values, { dtype }).view(shape).detach();
}

/** The same values with the axes in reverse order in memory, gaps between the elements, and an offset. */
function scrambled(tensor: torch.Tensor): torch.Tensor {
  const reversed = tensor.T;
  return torch
    .stack([torch.zeros_like(reversed), reversed], -1)
    .select(-1, 1)
    .T.detach();
}

function decode(value: unknown, make: (made: Made) => unknown): unknown {
  if (Array.isArray(value)) return value.map((entry) => decode(entry, make));
  if (typeof value !== "object" || value === null) return value;
  if ("made" in value) return make(value.made as Made);
  if ("number" in value) return Number(value.number);
  return Object.fromEntries(Object.entries(value).map(([name, entry]) => [name, decode(entry, make)]));
}

async function expectSummary(label: string, actual: torch.Tensor, expected: Summary): Promise<void> {
  expect([actual.dtype, actual.shape], label).toEqual([expected.dtype, expected.shape]);
  const values = await actual.array();
  const [samples, magnitude] = decode([expected.samples, expected.magnitude], () => null) as [number[], number];
  const rtol = isHalf(actual.dtype) ? 1e-2 : isFloat(actual.dtype) ? 5e-5 : 0;
  const atol = rtol * Math.max(0, ...samples.map(Math.abs));
  const picked = samples.map((want, i) => {
    const got = Number(values[Math.floor(((i + 1) * values.length) / samples.length) - 1]);
    return Math.abs(got - want) <= atol ? want : got;
  });
  expect(picked, label).toEqual(samples);
  let total = 0;
  for (const value of values) total += Math.abs(Number(value));
  expect(Math.abs(total - magnitude), `the magnitude of ${label}`).toBeLessThanOrEqual(rtol * magnitude);
}

type Call = (...args: never[]) => unknown;

export interface ReplayOptions {
  /** Stand-ins for the names that are no operators. */
  readonly calls?: Readonly<Record<string, Call>>;
  readonly wrap?: <F extends Call>(fn: F) => F;
  readonly strided?: boolean;
}

/** Compares the results and the gradients, on the default device. */
export async function replaySeeded({ op, args, out, grads = [] }: SeededCase, options: ReplayOptions): Promise<void> {
  const leaves: torch.Tensor[] = [];
  const given = decode(args, (made) => {
    const tensor = options.strided ? scrambled(madeTensor(made)) : madeTensor(made);
    if (grads.length > 0 && isFloat(made.dtype)) leaves.push(tensor.requires_grad_());
    return tensor;
  }) as never[];
  const target =
    options.calls?.[op] ?? (op.split(".").reduce((owner, name) => Reflect.get(owner, name), torch as object) as Call);
  const call = options.wrap?.((...values: never[]) => target(...values)) ?? target;
  const results = async (): Promise<torch.Tensor[]> => [await call(...given)].flat() as torch.Tensor[];
  if (!out) {
    const reading = results().then((tensors) => Promise.all(tensors.map((tensor) => tensor.array())));
    return expect(reading).rejects.toThrow(torch.ArgumentError);
  }
  const outputs = await results();
  const tracked = outputs.filter((output) => output.requires_grad);
  const seeds = tracked.map(({ device, dtype, shape }, i) =>
    torch.arange(tracked[i].numel(), { device }).remainder(7).sub(2).to(dtype).view(shape),
  );
  if (tracked.length > 0) torch.autograd.backward(tracked, seeds);
  expect([outputs.length, leaves.length]).toEqual([out.length, grads.length]);
  for (const [i, summary] of out.entries()) await expectSummary(`result ${i}`, outputs[i], summary);
  for (const [i, summary] of grads.entries()) {
    await expectSummary(`gradient ${i}`, leaves[i].grad ?? torch.zeros_like(leaves[i]), summary);
  }
}
