import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Value } from "./prims/index.ts";
import { relu } from "./activations.ts";
import { defineOp } from "./define.ts";
import { linear } from "./matmul.ts";
import * as p from "./parameters.ts";
import { sigmoid } from "./unary.ts";

/** How many blocks of `hidden_size` rows the weights of each kind of cell have. */
export const GATE_COUNTS = { RNN_TANH: 1, RNN_RELU: 1, GRU: 3, LSTM: 4 } as const;
export type RecurrentMode = keyof typeof GATE_COUNTS;

const maybe = p.optional(p.tensor);

const mode = p.choice("RNN_TANH", "RNN_RELU", "GRU", "LSTM");

const gates = defineOp({
  name: "recurrent_gates",
  doc: "One step of a recurrent cell, from both of its products. Gives [hidden], or [hidden, cell].",
  params: { mode, projected: p.tensor, recurrent: p.tensor, hidden: p.tensor, cell: maybe },
  only: "internal",
  promotion: "same",
  decompose: ({ mode, projected, recurrent, hidden, cell }): Value[] => {
    const width = recurrent.size(-1) / GATE_COUNTS[mode];
    const part = (x: Value, index: number): Value => x.slice(x.ndim - 1, index * width, width);
    const sum = (index: number): Value => part(projected, index).add(part(recurrent, index));
    const gate = (index: number): Value => sigmoid(sum(index));
    check(
      S.allEqual(recurrent.sizes, projected.sizes),
      () => `the state ${S.show(hidden.sizes)} does not fit the input`,
    );
    if (mode === "GRU") {
      const candidate = part(projected, 2)
        .add(gate(0).mul(part(recurrent, 2)))
        .tanh();
      return [hidden.sub(candidate).mul(gate(1)).add(candidate)];
    }
    if (!cell) return [mode === "RNN_RELU" ? relu(sum(0)) : sum(0).tanh()];
    const memory = gate(1)
      .mul(cell)
      .add(gate(0).mul(sum(2).tanh()));
    return [gate(3).mul(memory.tanh()), memory];
  },
});

defineOp({
  name: "recurrent_step",
  doc: "One step of a recurrent cell, from its input times the input weights. Gives [hidden], or [hidden, cell].",
  params: {
    mode,
    projected: p.tensor,
    weight_hh: p.tensor,
    bias_hh: maybe,
    weight_hr: maybe,
    hidden: p.tensor,
    cell: maybe,
  },
  only: "internal",
  promotion: "same",
  autocast: "low",
  decompose: ({ mode, projected, weight_hh, bias_hh, weight_hr, hidden, cell }): Value[] => {
    const recurrent = linear({ input: hidden, weight: weight_hh, bias: bias_hh });
    const [output, ...rest] = gates({ mode, projected, recurrent, hidden, cell });
    return [weight_hr ? linear({ input: output, weight: weight_hr }) : output, ...rest];
  },
});
