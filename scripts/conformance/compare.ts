import * as torch from "../../engine/index.ts";
import { demand, Mismatch } from "./suite.ts";

export type Elements = ArrayLike<number | bigint>;

export interface Expected {
  readonly dtype: string;
  readonly shape: readonly number[];
  readonly values: Elements;
}

export interface Tolerance {
  readonly rtol: number;
  readonly atol: number;
}

export const EXACT: Tolerance = { rtol: 0, atol: 0 };

export function describe(value: unknown): string {
  if (value instanceof torch.Tensor) return `${value.dtype}[${value.shape.join(", ")}]`;
  return Array.isArray(value) ? `a list of ${value.length}` : String(value);
}

/** NaN matches NaN, and an infinity itself. */
export function isClose(got: number | bigint, want: number | bigint, { rtol, atol }: Tolerance): boolean {
  if (got === want || Object.is(got, want)) return true;
  if (typeof got !== "number" || typeof want !== "number" || !Number.isFinite(want)) return false;
  return Math.abs(got - want) <= atol + rtol * Math.abs(want);
}

export function compareElements(label: string, got: Elements, want: Elements, tolerance: Tolerance): void {
  demand(got.length === want.length, `${label} has ${got.length} elements, not ${want.length}`);
  const wrong: number[] = [];
  for (let i = 0; i < want.length; i++) if (!isClose(got[i], want[i], tolerance)) wrong.push(i);
  if (wrong.length === 0) return;
  const examples = wrong.slice(0, 3).map((i) => `[${i}] is ${got[i]}, not ${want[i]}`);
  throw new Mismatch(`${label}: ${wrong.length} of ${want.length} elements differ: ${examples.join("; ")}`);
}

/** Queues the read before it first waits. Only floats get the tolerance. */
export async function compareTensor(label: string, got: unknown, want: Expected, tolerance: Tolerance): Promise<void> {
  const type = `${want.dtype}[${want.shape.join(", ")}]`;
  demand(got instanceof torch.Tensor && describe(got) === type, `${label} is ${describe(got)}, not ${type}`);
  compareElements(label, await got.array(), want.values, /float|complex/.test(want.dtype) ? tolerance : EXACT);
}

export const expectedFrom = async (tensor: torch.Tensor): Promise<Expected> => ({
  dtype: tensor.dtype,
  shape: tensor.shape,
  values: await tensor.array(),
});

/** The model recordings' rule: `rtol` is relative to the largest expected magnitude in the tensor. */
export function againstLargest(values: Elements, { rtol, atol }: Tolerance): Tolerance {
  let largest = 0;
  for (let i = 0; i < values.length; i++) {
    const magnitude = Math.abs(Number(values[i]));
    if (magnitude > largest && magnitude < Infinity) largest = magnitude;
  }
  return { rtol: 0, atol: atol + rtol * largest };
}
