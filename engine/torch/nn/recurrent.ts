import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { bindCall, defineSignature, keywords } from "../../core/signature.ts";
import { GATE_COUNTS, type RecurrentMode } from "../../ops/recurrent.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import { checkRank, layer, type LayerArguments, NO_FACTORY } from "./layer.ts";
import { resetUniformly } from "./linear.ts";
import type { Parameter } from "./parameter.ts";
import { PackedSequence } from "./sequences.ts";

const recurrentStep = operator("recurrent_step");
const recurrentGates = operator<(mode: RecurrentMode, ...tensors: Tensor[]) => Tensor[]>("recurrent_gates");

type Nonlinearity = "tanh" | "relu";
type Pair = [h: Tensor, c: Tensor];
/** A starting state, by position or by name. */
type Given<State> = State | { hx?: State | null } | null;

function plainMode(nonlinearity: Nonlinearity): RecurrentMode {
  check(nonlinearity === "tanh" || nonlinearity === "relu", () => `unknown nonlinearity "${nonlinearity}"`);
  return nonlinearity === "tanh" ? "RNN_TANH" : "RNN_RELU";
}

type Cells = { readonly mode: RecurrentMode };

/** The weights of one cell are fields whose names end in `suffix`. */
const weightOf = (module: Cells, name: string, suffix: string): Tensor | null =>
  Reflect.get(module, name + suffix) ?? null;

/** Quantization puts a layer in the place of a matrix and its bias. */
function layerOf(module: Cells, name: string, suffix: string): ((input: Tensor) => Tensor) | undefined {
  const field: unknown = Reflect.get(module, name + suffix);
  return typeof field === "function" ? (field as (input: Tensor) => Tensor) : undefined;
}

const project = (module: Cells, suffix: string, input: Tensor): Tensor =>
  layerOf(module, "weight_ih", suffix)?.(input) ??
  F.linear(input, weightOf(module, "weight_ih", suffix) as Tensor, weightOf(module, "bias_ih", suffix));

function advance(module: Cells, suffix: string, projected: Tensor, state: Tensor[]): Tensor[] {
  const recurrent = layerOf(module, "weight_hh", suffix)?.(state[0]);
  if (recurrent) {
    const [output, ...rest] = recurrentGates(module.mode, projected, recurrent, ...state);
    return [layerOf(module, "weight_hr", suffix)?.(output) ?? output, ...rest];
  }
  const weights = ["weight_hh", "bias_hh", "weight_hr"].map((name) => weightOf(module, name, suffix));
  return recurrentStep(module.mode, projected, ...weights, ...state) as Tensor[];
}

/** The given state, checked against `shapes`, or zeros. */
function initialState(name: string, given: Given<Tensor | Pair>, shapes: number[][], input: Tensor): Tensor[] {
  const { hx } = keywords<{ hx: Tensor | Pair }>(name, ["hx"], [given]);
  if (!hx) return shapes.map((shape) => input.new_zeros(shape));
  const state = Array.isArray(hx) ? hx : [hx];
  const show = (all: readonly (readonly number[])[]): string =>
    all.map((shape) => `[${shape.join(", ")}]`).join(" and ");
  const found = show(state.map((part) => part.shape));
  check(found === show(shapes), () => `${name}: expected a state of shape ${show(shapes)}, but got ${found}`);
  return state;
}

/** A state as users see it: a tensor, or an LSTM's pair. */
const joined = <State>(parts: Tensor[]): State => (parts.length === 1 ? parts[0] : parts) as State;

const cell = defineSignature(
  (input_size: number, hidden_size: number, bias = true, nonlinearity: Nonlinearity = "tanh") => ({
    input_size,
    hidden_size,
    bias,
    nonlinearity,
  }),
);

export abstract class RNNCellBase<State extends Tensor | Pair = Tensor | Pair> extends layer(
  cell,
  "=input_size =hidden_size bias? nonlinearity?",
) {
  weight_ih = this.newParameter(GATE_COUNTS[this.mode] * this.hidden_size, this.input_size);
  weight_hh = this.newParameter(this.weight_ih.size(0), this.hidden_size);
  bias_ih = this.optionalParameter("bias_ih", this.given.bias, this.weight_ih.size(0));
  bias_hh = this.optionalParameter("bias_hh", this.given.bias, this.weight_ih.size(0));
  bias = this.given.bias;

  constructor(...args: LayerArguments<typeof cell>) {
    super(...args);
    check(this.nonlinearity === "tanh" || this.mode === "RNN_RELU", "only RNNCell has a nonlinearity to choose");
    this.reset_parameters();
  }

  get mode(): RecurrentMode {
    return plainMode(this.nonlinearity);
  }

  reset_parameters(): void {
    resetUniformly(this.hidden_size, this.parameters());
  }

  override forward(input: Tensor, hx: Given<State> = null): State {
    checkRank(this, input, [1, 2]);
    const shapes = range(this.mode === "LSTM" ? 2 : 1).map(() => [...input.shape.slice(0, -1), this.hidden_size]);
    const state = initialState(this.constructor.name, hx, shapes, input);
    return joined(advance(this, "", project(this, "", input), state));
  }
}

/** One step of an Elman network. */
export class RNNCell extends RNNCellBase<Tensor> {}

/** One step of a gated recurrent unit. */
export class GRUCell extends RNNCellBase<Tensor> {
  override get mode(): RecurrentMode {
    return "GRU";
  }
}

/** One step of a long short-term memory. */
export class LSTMCell extends RNNCellBase<Pair> {
  override get mode(): RecurrentMode {
    return "LSTM";
  }
}

const gated = defineSignature(
  (
    input_size: number,
    hidden_size: number,
    num_layers = 1,
    bias = true,
    batch_first = false,
    dropout = 0,
    bidirectional = false,
    proj_size = 0,
  ) => ({ input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size }),
);

const PRINTED = "=input_size =hidden_size proj_size? num_layers? bias? batch_first? dropout? bidirectional?";

// The call signature that a module gets from `forward` would lose that a tensor gives a tensor.
export interface RNNBase<State extends Tensor | Pair = Tensor | Pair> {
  (input: Tensor, hx?: Given<State>): [output: Tensor, state: State];
  (input: PackedSequence, hx?: Given<State>): [output: PackedSequence, state: State];
}

export abstract class RNNBase<State extends Tensor | Pair = Tensor | Pair> extends layer(gated, PRINTED) {
  [name: `${"weight" | "bias"}_${string}`]: Parameter;
  bias = this.given.bias;

  constructor(
    readonly mode: RecurrentMode,
    ...args: LayerArguments<typeof gated>
  ) {
    super(...args);
    const { hidden_size: hidden, proj_size: projection, dropout } = this;
    check(hidden > 0 && this.num_layers > 0, "hidden_size and num_layers must be positive");
    check(dropout >= 0 && dropout <= 1, () => `dropout must be between 0 and 1, but is ${dropout}`);
    check(
      projection === 0 || (mode === "LSTM" && projection > 0 && projection < hidden),
      "proj_size is for LSTM, and must be below hidden_size",
    );
    const [gates, width] = [GATE_COUNTS[mode] * hidden, projection || hidden];
    for (const level of range(this.num_layers)) {
      for (const suffix of this.suffixes(level)) {
        const shapes = {
          weight_ih: [gates, level === 0 ? this.input_size : width * this.suffixes(level).length],
          weight_hh: [gates, width],
          ...(this.bias && { bias_ih: [gates], bias_hh: [gates] }),
          ...(projection > 0 && { weight_hr: [projection, hidden] }),
        };
        for (const [name, shape] of Object.entries(shapes))
          this.register_parameter(name + suffix, this.newParameter(...shape));
      }
    }
    this.reset_parameters();
  }

  private suffixes(level: number): string[] {
    return this.bidirectional ? [`_l${level}`, `_l${level}_reverse`] : [`_l${level}`];
  }

  reset_parameters(): void {
    resetUniformly(this.hidden_size, this.parameters());
  }

  /** Does nothing: the weights need no special layout here. */
  flatten_parameters(): void {}

  /** Runs one cell over packed rows, of which `counts` belong to each step. Gives the output, then the last state. */
  private sweep(suffix: string, rows: Tensor, counts: number[], initial: Tensor[]): Tensor[] {
    const steps = project(this, suffix, rows).split(counts);
    const outputs: Tensor[] = [];
    let state = initial;
    for (const step of suffix.endsWith("reverse") ? range(steps.length).reverse() : range(steps.length)) {
      // The sequences that do not reach this step keep their state.
      const [active, idle] = [counts[step], counts[0] - counts[step]];
      const going = idle ? state.map((part) => part.narrow(0, 0, active)) : state;
      const next = advance(this, suffix, steps[step], going);
      state = idle ? state.map((part, i) => torch.cat([next[i], part.narrow(0, active, idle)])) : next;
      outputs[step] = next[0];
    }
    return [torch.cat(outputs), ...state];
  }

  private stack(input: Tensor, counts: number[], initial: Tensor[]): Tensor[] {
    check(
      input.size(1) === this.input_size,
      () => `${this.constructor.name}: the input's last size is ${input.size(1)}, but input_size is ${this.input_size}`,
    );
    const finals: Tensor[][] = [];
    let rows = input;
    for (const level of range(this.num_layers)) {
      if (level > 0) rows = F.dropout(rows, this.dropout, this.training);
      const outputs = this.suffixes(level).map((suffix) => {
        const start = initial.map((part) => part.select(0, finals.length));
        const [output, ...state] = this.sweep(suffix, rows, counts, start);
        finals.push(state);
        return output;
      });
      rows = outputs.length === 1 ? outputs[0] : torch.cat(outputs, 1);
    }
    return [rows, ...initial.map((_, part) => torch.stack(finals.map((state) => state[part])))];
  }

  private startFrom(given: Given<Tensor | Pair>, batch: number[], input: Tensor): Tensor[] {
    const widths = this.mode === "LSTM" ? [this.proj_size || this.hidden_size, this.hidden_size] : [this.hidden_size];
    const shapes = widths.map((width) => [this.num_layers * this.suffixes(0).length, ...batch, width]);
    return initialState(this.constructor.name, given, shapes, input);
  }

  override forward<T extends Tensor | PackedSequence = Tensor>(input: T, hx?: Given<State>): [output: T, state: State];
  override forward(input: Tensor | PackedSequence, given: Given<State> = null): [Tensor | PackedSequence, State] {
    if (input instanceof PackedSequence) {
      const { data, batch_sizes, sorted_indices: order, unsorted_indices: places } = input;
      const counts = hostNumbers(batch_sizes);
      const reorder = (state: Tensor[], by: Tensor | null): Tensor[] =>
        by ? state.map((part) => part.index_select(1, by)) : state;
      const [rows, ...state] = this.stack(data, counts, reorder(this.startFrom(given, [counts[0]], data), order));
      return [new PackedSequence(rows, batch_sizes, order, places), joined(reorder(state, places))];
    }
    checkRank(this, input, [2, 3]);
    const batched = input.ndim === 3;
    const sequence = !batched ? input.unsqueeze(1) : this.batch_first ? input.transpose(0, 1) : input;
    const [length, batch] = sequence.shape;
    check(length > 0, () => `${this.constructor.name}: the sequence is empty`);
    const initial = batched
      ? this.startFrom(given, [batch], input)
      : this.startFrom(given, [], input).map((part) => part.unsqueeze(1));
    const [rows, ...state] = this.stack(sequence.flatten(0, 1), range(length).fill(batch), initial);
    if (!batched) return [rows, joined(state.map((part) => part.squeeze(1)))];
    const output = rows.unflatten(0, [length, batch]);
    return [this.batch_first ? output.transpose(0, 1) : output, joined(state)];
  }
}

const elman = defineSignature(
  (
    input_size: number,
    hidden_size: number,
    num_layers = 1,
    nonlinearity: Nonlinearity = "tanh",
    bias = true,
    batch_first = false,
    dropout = 0,
    bidirectional = false,
  ) => ({ input_size, hidden_size, num_layers, nonlinearity, bias, batch_first, dropout, bidirectional }),
);

/** Layers of Elman cells over a sequence. Gives the outputs of the last layer, and the final state of each. */
export class RNN extends RNNBase<Tensor> {
  constructor(...args: LayerArguments<typeof elman>) {
    const { nonlinearity, ...rest } = bindCall("RNN", elman, args, NO_FACTORY);
    super(plainMode(nonlinearity), rest);
  }
}

/** Layers of gated recurrent units over a sequence. Gives the outputs of the last, and the final state of each. */
export class GRU extends RNNBase<Tensor> {
  constructor(...args: LayerArguments<typeof gated>) {
    super("GRU", ...args);
  }
}

/** Layers of long short-term memory over a sequence. Gives the outputs of the last, and the final state of each. */
export class LSTM extends RNNBase<Pair> {
  constructor(...args: LayerArguments<typeof gated>) {
    super("LSTM", ...args);
  }
}
