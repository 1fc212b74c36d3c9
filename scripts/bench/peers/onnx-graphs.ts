import { type AttentionProblem, type GptProblem, precisionOf, type Problem } from "../../../engine/bench/problems.ts";
import type { HostTensor, Inputs } from "../../../engine/bench/workload.ts";
import { encodeElements } from "../../../engine/core/host-array.ts";

const ELEMENT_TYPES = { float32: 1, int32: 6, int64: 7, float16: 10 } as const;
export type OnnxType = keyof typeof ELEMENT_TYPES;

/** An ONNX model, as the plain object that its protobuf class takes. */
export class OnnxGraph {
  readonly feeds: Record<string, HostTensor & { readonly type: OnnxType }> = {};
  readonly #nodes: object[] = [];
  readonly #initializers: object[] = [];
  readonly #float: OnnxType;

  constructor(float: OnnxType) {
    this.#float = float;
  }

  input(name: string, tensor: HostTensor): string {
    this.feeds[name] = { ...tensor, type: tensor.data instanceof Int32Array ? "int32" : this.#float };
    return name;
  }

  constant(data: ArrayLike<number>, dims: readonly number[] = [data.length], type = this.#float): string {
    const name = `constant${this.#initializers.length}`;
    const rawData = new Uint8Array(encodeElements(data, type).buffer);
    this.#initializers.push({ name, dims, dataType: ELEMENT_TYPES[type], rawData });
    return name;
  }

  /** A whole number is an integer attribute, and any other number a float. */
  nodes(
    op: string,
    input: string[],
    attributes: Record<string, number | number[] | string>,
    outputs: number,
  ): string[] {
    const output = Array.from({ length: outputs }, (_, i) => `value${this.#nodes.length}_${i}`);
    const attribute = Object.entries(attributes).map(([name, value]) => {
      if (typeof value === "string") return { name, type: "STRING", s: new TextEncoder().encode(value) };
      if (Array.isArray(value)) return { name, type: "INTS", ints: value };
      return Number.isInteger(value) ? { name, type: "INT", i: value } : { name, type: "FLOAT", f: value };
    });
    const [opType, domain] = op.split("@");
    this.#nodes.push({ name: `node${this.#nodes.length}`, opType, domain, input, output, attribute });
    return output;
  }

  node(op: string, input: string[], attributes = {}): string {
    return this.nodes(op, input, attributes, 1)[0];
  }

  reshape(x: string, shape: number[]): string {
    return this.node("Reshape", [x, this.constant(shape, undefined, "int64")]);
  }

  model(output: string): object {
    const input = Object.entries(this.feeds).map(([name, { type, shape }]) => ({
      name,
      type: { tensorType: { elemType: ELEMENT_TYPES[type], shape: { dim: shape.map((dimValue) => ({ dimValue })) } } },
    }));
    const result = { name: output, type: { tensorType: { elemType: ELEMENT_TYPES[this.#float] } } };
    const graph = { name: "bench", node: this.#nodes, initializer: this.#initializers, input, output: [result] };
    return { irVersion: 9, opsetImport: [{ version: 20 }, { domain: "com.microsoft", version: 1 }], graph };
  }
}

const SWAP_HEADS = { perm: [0, 2, 1, 3] };

/** What an export from PyTorch gives, on [batch, heads, length, width]. */
function plainAttention(graph: OnnxGraph, [q, k, v]: string[], [, , length, width]: AttentionProblem["shape"]): string {
  const hidden = Float32Array.from({ length: length * length }, (_, i) => (i % length > i / length ? -60000 : 0));
  const scores = graph.node("MatMul", [
    graph.node("Mul", [q, graph.constant([width ** -0.5], [])]),
    graph.node("Transpose", [k], { perm: [0, 1, 3, 2] }),
  ]);
  return graph.node("MatMul", [
    graph.node("Softmax", [graph.node("Add", [scores, graph.constant(hidden, [length, length])])]),
    v,
  ]);
}

/** Its own causal operator, on [batch, length, heads · width]. */
function fusedAttention(
  graph: OnnxGraph,
  operands: string[],
  [batch, heads, length]: AttentionProblem["shape"],
): string {
  const lengths = [
    graph.constant(Array<number>(batch).fill(length - 1), [batch], "int32"),
    graph.constant([length], [1], "int32"),
  ];
  return graph.nodes(
    "GroupQueryAttention@com.microsoft",
    [...operands, "", "", ...lengths],
    { num_heads: heads, kv_num_heads: heads },
    3,
  )[0];
}

function gpt(graph: OnnxGraph, { config, batch }: GptProblem, inputs: Inputs, fused: boolean): string {
  const { layers, heads, width, block } = config;
  const shape = [batch, heads, block, width / heads] as const;
  const weight = (name: string): string =>
    graph.constant(inputs[`${name}.weight`].data, inputs[`${name}.weight`].shape);
  const norm = (x: string, name: string): string =>
    graph.node("LayerNormalization", [x, weight(name)], { epsilon: 1e-5 });
  const linear = (x: string, name: string): string =>
    graph.node("MatMul", [x, graph.node("Transpose", [weight(name)])]);
  const attend = (operands: string[]): string => {
    if (fused) return fusedAttention(graph, operands, shape);
    const split = operands.map((x) =>
      graph.node("Transpose", [graph.reshape(x, [batch, block, heads, -1])], SWAP_HEADS),
    );
    return graph.reshape(graph.node("Transpose", [plainAttention(graph, split, shape)], SWAP_HEADS), [
      batch,
      block,
      width,
    ]);
  };
  let x = graph.node("Add", [
    graph.node("Gather", [weight("wte"), graph.input("tokens", inputs.tokens)]),
    weight("wpe"),
  ]);
  for (let i = 0; i < layers; i++) {
    const operands = graph.nodes(
      "Split",
      [linear(norm(x, `h.${i}.ln_1`), `h.${i}.c_attn`)],
      { axis: 2, num_outputs: 3 },
      3,
    );
    x = graph.node("Add", [x, linear(attend(operands), `h.${i}.c_proj`)]);
    const hidden = graph.node("Gelu", [linear(norm(x, `h.${i}.ln_2`), `h.${i}.c_fc`)], { approximate: "tanh" });
    x = graph.node("Add", [x, linear(hidden, `h.${i}.c_out`)]);
  }
  return linear(norm(x, "ln_f"), "wte");
}

/** Swaps the two middle axes of [outer, first, second, inner]. */
function swapAxes(data: ArrayLike<number>, [, first, second, inner]: readonly number[]): Float32Array<ArrayBuffer> {
  return Float32Array.from({ length: data.length }, (_, position) => {
    const row = Math.floor(position / inner);
    const within = row % (first * second);
    return data[(row - within + (within % first) * second + Math.floor(within / first)) * inner + (position % inner)];
  });
}

export interface OnnxProblem {
  readonly graph: OnnxGraph;
  readonly output: string;
  /** Puts a result into the problem's own layout, which is not timed. */
  restore?(result: ArrayLike<number>): ArrayLike<number>;
}

export function onnxProblem(problem: Problem, inputs: Inputs, fused: boolean): OnnxProblem {
  const graph = new OnnxGraph(precisionOf(problem));
  const input = (name: string): string => graph.input(name, inputs[name]);
  switch (problem.kind) {
    case "matmul": {
      const transposes = { transA: Number(problem.transposed === "a"), transB: Number(problem.transposed === "b") };
      // As a constant, the right operand is packed ahead.
      const operands = [input("a"), graph.constant(inputs.b.data, inputs.b.shape)];
      return {
        graph,
        output: problem.transposed ? graph.node("Gemm", operands, transposes) : graph.node("MatMul", operands),
      };
    }
    case "attention": {
      if (!fused) return { graph, output: plainAttention(graph, ["q", "k", "v"].map(input), problem.shape) };
      const [batch, heads, length, width] = problem.shape;
      const operands = ["q", "k", "v"].map((name) =>
        graph.input(name, { shape: [batch, length, heads * width], data: swapAxes(inputs[name].data, problem.shape) }),
      );
      return {
        graph,
        output: fusedAttention(graph, operands, problem.shape),
        restore: (result) => swapAxes(result, [batch, length, heads, width]),
      };
    }
    case "conv": {
      const settings = { pads: [1, 1, 1, 1], strides: [problem.stride, problem.stride], group: problem.groups };
      return {
        graph,
        output: graph.node("Conv", [input("x"), graph.constant(inputs.w.data, inputs.w.shape)], settings),
      };
    }
    case "gpt":
      return { graph, output: gpt(graph, problem, inputs, fused) };
    default:
      return { graph, output: graph.node("Softmax", [input("x")]) };
  }
}
