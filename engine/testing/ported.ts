/** Runs the PyTorch programs that scripts/record/ported has recorded and ported. */
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { subscribe } from "../core/events.ts";
import { range } from "../core/layout.ts";
import { isPlainObject, mapLeaves } from "../core/tree.ts";
import * as torch from "../index.ts";

export interface PortedProgram {
  readonly name: string;
  readonly source: string;
  /** What PyTorch gave for each `show` and `refuses`. */
  readonly shown: readonly unknown[];
}

export const readPorted = (file: string | URL): PortedProgram[] =>
  JSON.parse(gunzipSync(readFileSync(file)).toString());

type Callable = (...args: unknown[]) => unknown;
type Index = Parameters<torch.Tensor["get"]>;

const ON_NUMBERS: Record<string, (a: number, b: number) => unknown> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  pow: (a, b) => a ** b,
  floor_divide: (a, b) => Math.floor(a / b),
  remainder: (a, b) => a % b,
  eq: (a, b) => a === b,
  gt: (a, b) => a > b,
};

function data(...shape: number[]): torch.Tensor {
  const count = shape.reduce((a, b) => a * b, 1);
  return torch
    .tensor(
      range(count).map((i) => Math.sin(1.7 * i * i + count)),
      {},
    )
    .reshape(shape)
    .detach();
}

const HELPERS = {
  torch,
  nn: torch.nn,
  optim: torch.optim,
  F: torch.nn.functional,
  data,
  leaf: (...shape: number[]) => data(...shape).requires_grad_(),
  ints: (values: number[]) => torch.tensor(values, { dtype: torch.int64 }),
  filled(module: torch.nn.Module) {
    module.parameters().forEach((each, position) =>
      each.detach().copy_(
        data(...each.shape)
          .roll(position)
          .mul(0.5),
      ),
    );
    return module;
  },
  range: (count: number) => range(count),
  list: (items: Iterable<unknown>) => (isPlainObject(items) ? Object.keys(items) : [...items]),
  len: (items: { length: number }) => items.length,
  enumerate: (items: Iterable<unknown>) => [...items].entries(),
  op(name: string, a: unknown, b: unknown) {
    if (torch.is_tensor(a)) return (Reflect.get(a, name) as Callable).call(a, b);
    const pure = name.replace(/_$/, "");
    return torch.is_tensor(b) ? (Reflect.get(torch, pure) as Callable)(a, b) : ON_NUMBERS[pure](Number(a), Number(b));
  },
  get(holder: object, ...index: Index) {
    if (torch.is_tensor(holder) || holder instanceof Map) return (holder.get as Callable)(...index);
    return "at" in holder ? (holder as unknown[]).at(Number(index[0])) : Reflect.get(holder, String(index[0]));
  },
  set: (holder: object, index: Index, value: number) =>
    torch.is_tensor(holder) ? holder.set(index, value) : Reflect.set(holder, String(index[0]), value),
};

class Snapshot {
  readonly kind: string;
  readonly copy: torch.Tensor;

  constructor(tensor: torch.Tensor) {
    this.kind = `${tensor.dtype}[${tensor.shape.join()}]${tensor.requires_grad ? " grad" : ""}`;
    this.copy = torch.keep(tensor.detach().clone());
  }
}

function isClose(got: number, want: number, tolerance: number): boolean {
  return Number.isFinite(want) ? Math.abs(got - want) <= tolerance * (0.1 + Math.abs(want)) : Object.is(got, want);
}

async function matches(got: unknown, want: unknown, tolerance: number): Promise<boolean> {
  if (got instanceof Snapshot) {
    const { tensor, values } = Object(want) as { tensor?: string; values: unknown[] };
    const limit = /float16/.test(got.kind) ? HALF_TOLERANCE : /float|complex/.test(got.kind) ? tolerance : 0;
    const elements = [...(await got.copy.array())];
    return got.kind === tensor && elements.every((each, at) => isClose(Number(each), Number(values[at]), limit));
  }
  if (typeof got === "number" && typeof want === "number") return isClose(got, want, tolerance);
  if (typeof got !== "object" || typeof want !== "object" || !got || !want) return got === want;
  const [ours, theirs] = [Object.entries(got), Object.entries(want)];
  const results = ours.map(([key, value]) => matches(value, Reflect.get(want, key), tolerance));
  return ours.length === theirs.length && (await Promise.all(results)).every(Boolean);
}

const [TOLERANCE, HALF_TOLERANCE] = [2e-4, 2e-2];

/** What differs from PyTorch. A program with "autocast" in its name computes its float32 results in half precision. */
export async function runPorted({ name, source, shown }: PortedProgram, compiles: boolean): Promise<string[]> {
  const seen: { label: string; value: unknown }[] = [];
  const wrap = (fn: Callable): Callable => (compiles ? torch.compile(fn) : fn);
  const names = {
    ...HELPERS,
    compiled: wrap,
    show(label: string, value: unknown) {
      seen.push({ label, value: mapLeaves(value, (leaf) => (torch.is_tensor(leaf) ? new Snapshot(leaf) : leaf)) });
    },
    refuses(label: string, action: Callable) {
      try {
        action();
        seen.push({ label, value: "allowed" });
      } catch (error) {
        seen.push({ label, value: error instanceof torch.BrazierError ? "refused" : String(error) });
      }
    },
  };
  const program = new Function(...Object.keys(names), `"use strict"; return ${source}`)(...Object.values(names));
  const faults: string[] = [];
  const stop = subscribe((event) => {
    if (event.type === "notice" && /compiler failed/.test(event.notice.reason)) faults.push(event.notice.reason);
  });
  try {
    await (source.includes("compiled(") ? program : wrap(program))();
    if (seen.length !== shown.length) faults.push(`it showed ${seen.length} values, not ${shown.length}`);
  } catch (error) {
    faults.push(`after ${seen.at(-1)?.label}: ${error instanceof Error ? error.stack : error}`);
  } finally {
    stop();
  }
  for (const [index, { label, value }] of seen.entries()) {
    if (await matches(value, shown[index], name.includes("autocast") ? HALF_TOLERANCE : TOLERANCE)) continue;
    const got = mapLeaves(value, (leaf) => (leaf instanceof Snapshot ? `${leaf.kind} ${leaf.copy}` : leaf));
    faults.push(`${label} (number ${index}) is ${JSON.stringify(got)}, not ${JSON.stringify(shown[index])}`);
  }
  return faults;
}
