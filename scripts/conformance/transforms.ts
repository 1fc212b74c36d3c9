/** Holds `torch.func` to the recorded operator cases: vmap to a loop, and vjp and jvp to PyTorch's gradients. */
import { leavesOf } from "../../engine/core/tree.ts";
import * as torch from "../../engine/index.ts";
import type { Tensor } from "../../engine/index.ts";
import { againstLargest, compareTensor, expectedFrom, type Tolerance } from "./compare.ts";
import { readOperatorFile } from "./operator-file.ts";
import { elementsOf, type RecordedCase, type RecordedTensor } from "./recorded.ts";
import { callOf, makeTensor, tensorsOf } from "./operators.ts";
import { demand, type Suite } from "./suite.ts";

type Call = (...tensors: Tensor[]) => Tensor[];
type Wrap = <F extends (...args: never[]) => unknown>(fn: F) => F;

const constant = (recorded: RecordedTensor): Tensor => makeTensor({ ...recorded, requires_grad: false });

/** A batch is summed in another order than one example, so small elements are held to the largest one's scale. */
async function compareTo(label: string, got: Tensor, want: Tensor, tolerance: Tolerance): Promise<void> {
  const expected = await expectedFrom(want);
  await compareTensor(label, got, expected, againstLargest(expected.values, tolerance));
}

/** Other values that the operator should accept too. */
const vary = (tensor: Tensor): Tensor =>
  tensor.is_floating_point() ? tensor.mul(0.75) : tensor.ndim > 0 ? tensor.flip(-1) : tensor.clone();

async function secondExample(call: Call, inputs: readonly Tensor[], mapped: readonly boolean[]): Promise<Tensor[]> {
  const varied = inputs.map((input, index) => (mapped[index] ? vary(input) : input));
  try {
    await Promise.all(call(...varied.map((input) => input.clone())).map((output) => output.array()));
    return varied;
  } catch (error) {
    // Offsets, for one, are not valid in reverse.
    if (error instanceof torch.ArgumentError) return [...inputs];
    throw error;
  }
}

async function checkVmap(
  call: Call,
  recorded: RecordedCase,
  mapped: readonly boolean[],
  dim: number,
  wrap: Wrap,
): Promise<void> {
  const inputs = tensorsOf(recorded).map(constant);
  const examples = [inputs, await secondExample(call, inputs, mapped)];
  // A few operators write to their arguments.
  const onCopies: Call = (...tensors) => call(...tensors.map((tensor) => tensor.clone()));
  const looped = examples.map((example) => onCopies(...example));
  const batches = inputs.map((input, index) => (mapped[index] ? torch.stack([input, examples[1][index]], dim) : input));
  const in_dims = mapped.map((has) => (has ? dim : null));
  const results = wrap(torch.vmap(onCopies, { in_dims, randomness: "same" }))(...batches);
  for (const [index, result] of results.entries()) {
    const label = `vmap with in_dims ${JSON.stringify(in_dims)}, output ${index}`;
    await compareTo(label, result, torch.stack(looped.map((outputs) => outputs[index])), recorded);
  }
}

async function checkDerivatives(call: Call, recorded: RecordedCase, wrap: Wrap): Promise<void> {
  const { grads = [], cotangents = [] } = recorded;
  const inputs = tensorsOf(recorded).map(constant);
  const primals = inputs.filter((_, index) => grads[index]);
  const [wanted, seeds] = [grads, cotangents].map((list) => list.filter((entry) => entry !== null));
  const restricted: Call = (...own) =>
    call(...inputs.map((input, index) => (grads[index] ? (own.shift() as Tensor) : input).clone())).filter(
      (_, index) => cotangents[index],
    );
  const twice = (tensor: Tensor): Tensor => torch.stack([tensor, tensor]);
  const pull = (fn: Call, at: Tensor[], by: Tensor[]): Tensor[] => wrap(() => torch.func.vjp(fn, ...at)[1](by))();

  const plain = pull(restricted, primals, seeds.map(constant));
  const batched = pull(
    torch.vmap(restricted, { randomness: "same" }),
    primals.map(twice),
    seeds.map(constant).map(twice),
  );
  for (const [index, want] of wanted.entries()) {
    await compareTo(`vjp, gradient ${index}`, plain[index], constant(want), recorded);
    await compareTo(`vjp of vmap, gradient ${index}`, batched[index], twice(constant(want)), recorded);
  }

  // The Jacobian between a cotangent and a tangent is one number, whichever side it is applied to first.
  const tangents = primals.map((primal) => torch.rand_like(primal).add(0.5));
  const [, pushed] = wrap(() => torch.func.jvp(restricted, primals, tangents))();
  const terms = async (tensors: Tensor[], weights: RecordedTensor[]): Promise<number[]> => {
    const values = await Promise.all(tensors.map((tensor) => tensor.array()));
    return weights.flatMap((weight, index) =>
      Array.from(elementsOf(weight) as Float32Array, (factor, at) => (factor === 0 ? 0 : factor * values[index][at])),
    );
  };
  const [left, right] = [await terms(pushed, seeds), await terms(tangents, wanted)];
  const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
  const allowed = sum([...left, ...right].map((term) => recorded.atol + recorded.rtol * Math.abs(term)));
  demand(
    Math.abs(sum(left) - sum(right)) <= allowed,
    `jvp gives ${sum(left)}, where PyTorch's gradients give ${sum(right)}`,
  );
}

async function check(op: string, recorded: RecordedCase, position: number, compile: boolean): Promise<void> {
  const wrap: Wrap = compile ? torch.compile : (fn) => fn;
  const call: Call = (...tensors) =>
    leavesOf(callOf(op, recorded)(...tensors)).filter((leaf) => leaf instanceof torch.Tensor);
  const inputs = tensorsOf(recorded);
  torch.manual_seed(position);
  await checkVmap(
    call,
    recorded,
    inputs.map(() => true),
    position % 2 === 0 ? 0 : -1,
    wrap,
  );
  if (inputs.length > 1)
    await checkVmap(
      call,
      recorded,
      inputs.map((_, index) => index === position % inputs.length),
      0,
      wrap,
    );
  if (recorded.grads?.some(Boolean)) await checkDerivatives(call, recorded, wrap);
}

/** A transform is synchronous, so it cannot take the calls that return a promise. */
async function isSynchronous(op: string, recorded: RecordedCase): Promise<boolean> {
  const result = callOf(op, recorded)(...tensorsOf(recorded).map(constant));
  return (await result) === result;
}

/** At most `limit` of the file's cases, evenly spread. */
export const transformSuite = (folder: string, name: string, limit: number): Suite => ({
  name,
  async load() {
    const { op, cases } = await readOperatorFile(folder, name);
    const usable = cases.filter((recorded) => !recorded.error && tensorsOf(recorded).length > 0);
    const step = Math.max(1, usable.length / limit);
    const chosen: RecordedCase[] = [];
    for (let place = step / 2; place < usable.length; place += step) {
      if (await isSynchronous(op, usable[Math.floor(place)])) chosen.push(usable[Math.floor(place)]);
    }
    return chosen.map((recorded, position) => ({
      id: recorded.id,
      run: ({ compile }) => check(op, recorded, position, compile),
    }));
  },
});
