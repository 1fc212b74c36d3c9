import * as torch from "../../engine/index.ts";
import { compareTensor, describe, isClose, type Tolerance } from "./compare.ts";
import { type Callable, lookup } from "./lookup.ts";
import type { OperatorFile, Recorded, RecordedCase, RecordedTensor } from "./recorded.ts";
import { decode, elementsOf, isRecordedTensor } from "./recorded.ts";
import { demand, Mismatch, type Settings, type Suite } from "./suite.ts";

export function makeTensor(recorded: RecordedTensor): torch.Tensor {
  const [elements, { tensor: dtype, shape }] = [elementsOf(recorded), recorded];
  const tensor = (
    dtype === "complex64" || dtype === "complex128"
      ? torch.view_as_complex(
          torch.tensor(elements, { dtype: dtype === "complex64" ? "float32" : "float64" }).reshape(...shape, 2),
        )
      : torch.tensor(elements, { dtype }).reshape(shape)
  ).detach();
  return recorded.requires_grad ? tensor.requires_grad_() : tensor;
}

/** A case's tensor arguments, depth first. */
export function tensorsOf({ args, kwargs }: RecordedCase): RecordedTensor[] {
  const tensors: RecordedTensor[] = [];
  decode([...args, ...Object.values(kwargs)], (tensor) => tensors.push(tensor));
  return tensors;
}

/** Of the results of `svd` or `eigh`: the magnitudes of the vectors, the values, and the product of the factors. */
function invariantsOf(factors: torch.Tensor[]): torch.Tensor[] {
  const [left, values, right] = factors.length === 3 ? factors : [factors[1], factors[0], factors[1].mH];
  const [u, vh] = [left.narrow(-1, 0, values.size(-1)), right.narrow(-2, 0, values.size(-1))];
  return [u.abs(), values, vh.abs(), u.mul(values.unsqueeze(-2)).matmul(vh)];
}

/** The recorded call, as a function of its tensor arguments. Throws if the operator is missing. */
export function callOf(
  op: string,
  { call, args, kwargs, invariants }: RecordedCase,
): (...tensors: torch.Tensor[]) => unknown {
  const target = lookup<Callable>(call === "method" ? `Tensor.prototype.${op}` : op);
  return (...tensors) => {
    let next = 0;
    const fill = (value: Recorded): unknown => decode(value, () => tensors[next++]);
    const values = args.map(fill);
    const named = Object.entries(kwargs).map(([name, value]) => [name, fill(value)]);
    if (named.length > 0) values.push(Object.fromEntries(named));
    const result = target.apply(call === "method" ? values.shift() : undefined, values);
    return invariants ? invariantsOf(result as torch.Tensor[]) : result;
  };
}

async function compareValue(label: string, got: unknown, want: Recorded, tolerance: Tolerance): Promise<void> {
  if (Array.isArray(want)) {
    demand(Array.isArray(got) && got.length === want.length, `${label} is ${describe(got)}, not ${describe(want)}`);
    await Promise.all(want.map((item, i) => compareValue(`${label}[${i}]`, got[i], item, tolerance)));
  } else if (isRecordedTensor(want)) {
    await compareTensor(label, got, { dtype: want.tensor, shape: want.shape, values: elementsOf(want) }, tolerance);
  } else {
    const plain = decode(want, makeTensor);
    const numbers = typeof got === "number" && typeof plain === "number";
    demand(numbers ? isClose(got, plain, tolerance) : got === plain, `${label} is ${describe(got)}, not ${plain}`);
  }
}

async function expectRefusal(invoke: () => unknown, error: string): Promise<void> {
  try {
    await invoke();
  } catch (thrown) {
    if (thrown instanceof torch.ArgumentError) return;
    throw thrown;
  }
  throw new Mismatch(`the call was accepted, where PyTorch raises ${error}`);
}

/** Gives the elements values that would show in any gradient. */
function spoil(tensor: torch.Tensor): void {
  const isExpanded = tensor.stride().includes(0);
  if (!isExpanded) tensor.detach().fill_(tensor.is_floating_point() ? NaN : 0);
}

async function replay(
  op: string,
  recorded: RecordedCase,
  { compile, writable }: Settings,
  queued: () => void,
): Promise<void> {
  const call = callOf(op, recorded);
  const run = compile ? torch.compile(call) : call;
  const inputs = tensorsOf(recorded).map(makeTensor);
  if (recorded.error) return expectRefusal(() => run(...inputs), recorded.error);

  const result = await run(...inputs);
  const leaves = [result].flat(Infinity);
  const device = String(torch.tensor(0).device);
  for (const leaf of leaves) {
    if (leaf instanceof torch.Tensor) demand(String(leaf.device) === device, `the result is on ${leaf.device}`);
  }
  const compareGradients = async (grads: Recorded[], cotangents: (RecordedTensor | null)[]): Promise<void> => {
    const seeds = cotangents.filter((cotangent) => cotangent !== null).map(makeTensor);
    const marks = writable?.[recorded.id] ?? "";
    [...inputs, ...leaves].forEach((tensor, at) => marks[at] === "1" && spoil(tensor as torch.Tensor));
    lookup("autograd.backward")(
      leaves.filter((_, i) => cotangents[i]),
      seeds,
    );
    await compareValue(
      "grads",
      inputs.map((input) => input.grad),
      grads,
      recorded,
    );
  };
  const checks = [compareValue("out", result, recorded.out ?? null, recorded)];
  if (recorded.grads) checks.push(compareGradients(recorded.grads, recorded.cotangents ?? []));
  queued();
  // A wrong result explains a wrong gradient, so it is the one to report.
  for (const outcome of await Promise.allSettled(checks)) if (outcome.status === "rejected") throw outcome.reason;
}

export const operatorSuite = (name: string, read: () => Promise<OperatorFile>): Suite => ({
  name,
  async load() {
    const { op, cases } = await read();
    return cases.map((recorded) => ({
      id: recorded.id,
      run: (settings, queued) => replay(op, recorded, settings, queued),
    }));
  },
});
