import { recordedSteps } from "../../../engine/bench/contenders.ts";
import { type GptProblem, LEARNING_RATE, precisionOf, type Problem } from "../../../engine/bench/problems.ts";
import type { Contender, Inputs, Peer } from "../../../engine/bench/workload.ts";
import { importPeer, type PeerSettings } from "./peer.ts";

/** Every use of an array consumes one reference to it, and `ref` takes another. */
interface Tensor {
  readonly ref: Tensor;
  add(other: Tensor | number): Tensor;
  sub(other: Tensor | number): Tensor;
  mul(other: Tensor | number): Tensor;
  div(other: Tensor | number): Tensor;
  sum(): Tensor;
  reshape(shape: readonly number[]): Tensor;
  transpose(order?: number[]): Tensor;
  astype(dtype: string): Tensor;
  data(): Promise<Float32Array>;
  dispose(): void;
}
type Tensors = Record<string, Tensor>;

interface Jax {
  init(device: string): Promise<string[]>;
  defaultDevice(device: string): void;
  jit<F>(fn: F): F;
  valueAndGrad(fn: (weights: Tensors) => Tensor): (weights: Tensors) => [Tensor, Tensors];
  blockUntilReady(value: unknown): Promise<unknown>;
  tree: { ref<T>(tree: T): T; dispose(tree: unknown): void };
  numpy: {
    array(data: ArrayLike<number> | number, options?: { shape: readonly number[]; dtype?: string }): Tensor;
    matmul(a: Tensor, b: Tensor): Tensor;
    split(x: Tensor, parts: number, axis: number): Tensor[];
    take(x: Tensor, indices: Tensor, axis: number): Tensor;
    sqrt(x: Tensor): Tensor;
  };
  lax: {
    convGeneralDilated(
      x: Tensor,
      w: Tensor,
      strides: number[],
      padding: number[][],
      options: { featureGroupCount: number },
    ): Tensor;
  };
  nn: {
    softmax(x: Tensor, axis: number): Tensor;
    logSoftmax(x: Tensor, axis: number): Tensor;
    standardize(x: Tensor, axis: number, options: { epsilon: number }): Tensor;
    gelu(x: Tensor, options: { approximate: boolean }): Tensor;
    oneHot(x: Tensor, classes: number): Tensor;
    dotProductAttention(q: Tensor, k: Tensor, v: Tensor, options: { isCausal: boolean }): Tensor;
  };
}

const SWAP_HEADS = [0, 2, 1, 3];
const mapValues = (tensors: Tensors, map: (tensor: Tensor, name: string) => Tensor): Tensors =>
  Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, map(tensor, name)]));

function gptLogits({ numpy: np, nn }: Jax, { config, batch }: GptProblem, weights: Tensors, tokens: Tensor): Tensor {
  const { layers, heads, width, block } = config;
  const norm = (x: Tensor, name: string): Tensor =>
    nn.standardize(x, -1, { epsilon: 1e-5 }).mul(weights[`${name}.weight`]);
  const linear = (x: Tensor, name: string): Tensor => np.matmul(x, weights[`${name}.weight`].transpose());
  const embedded = np.take(weights["wte.weight"].ref, tokens, 0);
  let x = embedded.add(weights["wpe.weight"]).reshape([batch * block, width]);
  for (let i = 0; i < layers; i++) {
    const parts = np.split(linear(norm(x.ref, `h.${i}.ln_1`), `h.${i}.c_attn`), 3, 1);
    const [q, k, v] = parts.map((part) => part.reshape([batch, block, heads, width / heads]));
    x = x.add(
      linear(nn.dotProductAttention(q, k, v, { isCausal: true }).reshape([batch * block, width]), `h.${i}.c_proj`),
    );
    const hidden = nn.gelu(linear(norm(x.ref, `h.${i}.ln_2`), `h.${i}.c_fc`), { approximate: true });
    x = x.add(linear(hidden, `h.${i}.c_out`));
  }
  return linear(norm(x, "ln_f"), "wte");
}

/** The same step as ours, AdamW included, in one `jit`. */
function training(jax: Jax, problem: GptProblem, { tokens, targets, ...initial }: Tensors): Contender {
  const { numpy: np, nn, tree } = jax;
  const rows = problem.batch * problem.config.block;
  const update = jax.jit(
    (state: Tensors[], x: Tensor, y: Tensor, first: Tensor, second: Tensor): [Tensor, Tensors[]] => {
      const [weights, means, squares] = state;
      const lossOf = (at: Tensors): Tensor => {
        const picked = nn
          .logSoftmax(gptLogits(jax, problem, at, x), -1)
          .mul(nn.oneHot(y.reshape([rows]), problem.config.vocabulary));
        return picked.sum().mul(-1 / rows);
      };
      const [loss, grads] = jax.valueAndGrad(lossOf)(tree.ref(weights));
      const m = mapValues(means, (old, name) => old.mul(0.9).add(grads[name].ref.mul(0.1)));
      const v = mapValues(squares, (old, name) => old.mul(0.999).add(grads[name].ref.mul(grads[name]).mul(0.001)));
      const change = (name: string): Tensor =>
        m[name].ref.div(first.ref).div(np.sqrt(v[name].ref.div(second.ref)).add(1e-8));
      return [
        loss,
        [
          mapValues(weights, (old, name) => old.mul(1 - 0.01 * LEARNING_RATE).sub(change(name).mul(LEARNING_RATE))),
          m,
          v,
        ],
      ];
    },
  );
  let state = [initial, ...[0, 1].map(() => mapValues(initial, (weight) => weight.ref.mul(0)))];
  let count = 0;
  const step = async (): Promise<number> => {
    count++;
    const [loss, next] = update(
      state,
      tokens.ref,
      targets.ref,
      np.array(1 - 0.9 ** count),
      np.array(1 - 0.999 ** count),
    );
    state = next;
    return (await loss.data())[0];
  };
  return {
    ...recordedSteps(step),
    finish: async () => void (await jax.blockUntilReady(state)),
    dispose: () => tree.dispose([state, tokens, targets]),
  };
}

function compute(
  jax: Jax,
  problem: Problem,
  { a, b, q, k, v, x, w, tokens, targets: _targets, ...weights }: Tensors,
): Tensor {
  switch (problem.kind) {
    case "matmul":
      return jax.numpy.matmul(
        problem.transposed === "a" ? a.transpose() : a,
        problem.transposed === "b" ? b.transpose() : b,
      );
    case "attention":
      return jax.nn
        .dotProductAttention(q.transpose(SWAP_HEADS), k.transpose(SWAP_HEADS), v.transpose(SWAP_HEADS), {
          isCausal: true,
        })
        .transpose(SWAP_HEADS);
    case "conv":
      return jax.lax.convGeneralDilated(
        x,
        w,
        [problem.stride, problem.stride],
        [
          [1, 1],
          [1, 1],
        ],
        { featureGroupCount: problem.groups },
      );
    case "gpt":
      return gptLogits(jax, problem, weights, tokens);
    default:
      return jax.nn.softmax(x, -1);
  }
}

function contender(jax: Jax, problem: Problem, inputs: Inputs, gpu: boolean): Contender {
  const tensors = Object.fromEntries(
    Object.entries(inputs).map(([name, { data, shape }]) => {
      const tensor = jax.numpy.array(data, { shape });
      return [name, precisionOf(problem) === "float16" ? tensor.astype("float16") : tensor];
    }),
  );
  if (problem.kind === "gpt" && problem.train) return training(jax, problem, tensors);
  const call = jax.jit((given: Tensors) => compute(jax, problem, given));
  const waiting: Promise<unknown>[] = [];
  let last: Tensor | undefined;
  return {
    run() {
      last?.dispose();
      const output = (last = call(jax.tree.ref(tensors)));
      // It computes nothing until asked. On a GPU the calls of a batch still overlap, as ours do.
      const ready = jax.blockUntilReady(output.ref).then(() => output.dispose());
      return gpu ? void waiting.push(ready) : ready;
    },
    finish: async () => void (await Promise.all([jax.blockUntilReady(last ? [] : tensors), ...waiting.splice(0)])),
    result: async () => (await last?.ref.astype("float32").data()) ?? [],
    dispose: () => jax.tree.dispose([last, tensors]),
  };
}

function supports(problem: Problem, gpu: boolean): boolean {
  if (precisionOf(problem) === "float16" && (!gpu || problem.kind === "gpt")) return false;
  if (problem.kind === "gpt" && problem.config.bias) return false;
  return problem.kind !== "copy" && !("gradient" in problem) && !("backward" in problem);
}

export async function loadJax({ gpu }: PeerSettings): Promise<Peer> {
  const jax = await importPeer<Jax & { version: string }>("jax.js");
  const device = gpu ? "webgpu" : "wasm";
  await jax.init(device);
  jax.defaultDevice(device);
  return {
    variants: (problem, inputs) =>
      supports(problem, gpu) ? { [`jax-js ${jax.version}`]: () => contender(jax, problem, inputs, gpu) } : {},
  };
}
