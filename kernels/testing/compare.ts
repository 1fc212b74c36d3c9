import { type DType, isFloat } from "../../engine/core/dtype.ts";
import { IndexError } from "../../engine/core/errors.ts";
import { decodeElements, type HostArray } from "../../engine/core/host-array.ts";
import { printKernel } from "../../engine/ir/loop-printer.ts";
import type { Backend } from "../../engine/backend/runtime/backend.ts";
import { createReferenceBackend } from "../../engine/backend/runtime/reference/index.ts";
import type { KernelCase } from "./builder.ts";

/** Whether the device has the types that the case needs, and room for its buffers. */
export function canRun({ runtime: { target } }: Backend, { cpuOnly, kernel }: KernelCase): boolean {
  return (!cpuOnly || target.kind === "cpu") && kernel.buffers.length <= target.maxBuffers;
}

/** Launches a case once, and returns what every buffer then holds. */
export async function runCase(backend: Backend, testCase: KernelCase, data = testCase.data()): Promise<HostArray[]> {
  const { runtime } = backend;
  const { kernel, sizes, scalars } = testCase;
  const buffers = kernel.buffers.map(({ dtype }, i) => runtime.allocate(data[i].length, dtype));
  try {
    kernel.buffers.forEach(({ dtype }, i) => runtime.upload(buffers[i], dtype, data[i]));
    backend.prepare(kernel, sizes).run(buffers, scalars, 0);
    return await Promise.all(
      kernel.buffers.map(({ dtype }, i) => runtime.download(buffers[i], dtype, 0, data[i].length)),
    );
  } finally {
    for (const buffer of buffers) runtime.release(buffer);
  }
}

function toleranceOf({ rtol = 2e-5, atol = 2e-6, kernel }: KernelCase, dtype: DType): [number, number] {
  if (dtype === "float16") return [rtol + 2 ** -10, atol + 2 ** -24];
  if (dtype === "bfloat16") return [rtol + 2 ** -7, atol];
  const onlyDoubles = kernel.buffers.every((buffer) => buffer.dtype === "float64" || !isFloat(buffer.dtype));
  return onlyDoubles ? [rtol * 1e-7, atol * 1e-7] : [rtol, atol];
}

function findDifference(testCase: KernelCase, dtype: DType, ours: HostArray, reference: HostArray): string | undefined {
  const [actual, expected] = [decodeElements(ours, dtype), decodeElements(reference, dtype)];
  if (actual.length !== expected.length) return `${actual.length} elements came back, not ${expected.length}`;
  const [rtol, atol] = toleranceOf(testCase, dtype);
  const wrong: number[] = [];
  for (let i = 0; i < expected.length; i++) {
    if (actual[i] === expected[i] || Object.is(actual[i], expected[i])) continue;
    const [x, y] = [Number(actual[i]), Number(expected[i])];
    if (!(isFloat(dtype) && Number.isFinite(y) && Math.abs(x - y) <= atol + rtol * Math.abs(y))) wrong.push(i);
  }
  if (wrong.length === 0) return undefined;
  const examples = wrong.slice(0, 6).map((i) => `[${i}] is ${actual[i]}, not ${expected[i]}`);
  return `${wrong.length} of ${expected.length} elements differ: ${examples.join("; ")}`;
}

async function findFault(backend: Backend, testCase: KernelCase): Promise<string | undefined> {
  const data = testCase.data();
  const { indexError } = testCase;
  if (indexError) {
    const error: unknown = await runCase(backend, testCase, data).then(
      () => "no error",
      (thrown: unknown) => thrown,
    );
    const named = error instanceof IndexError && indexError.every((number) => error.message.includes(String(number)));
    return named ? undefined : `expected an IndexError that names ${indexError.join(" and ")}, got ${String(error)}`;
  }
  const expected = await runCase(createReferenceBackend(), testCase, data);
  const actual = await runCase(backend, testCase, data);
  for (const [i, { dtype }] of testCase.kernel.buffers.entries()) {
    const difference = findDifference(testCase, dtype, actual[i], expected[i]);
    if (difference) return `in buffer ${i}, ${difference}`;
  }
  return undefined;
}

/** Rejects unless every buffer, with the parts that must stay untouched, ends as the reference leaves it. */
export async function compareWithReference(backend: Backend, testCase: KernelCase): Promise<void> {
  const fault = await findFault(backend, testCase);
  if (fault === undefined) return;
  const { name, sizes, scalars, kernel } = testCase;
  throw new Error(
    `${name}: ${fault}\nsizes [${sizes.join(", ")}], scalars [${scalars.join(", ")}]\n${printKernel(kernel).text}`,
  );
}
