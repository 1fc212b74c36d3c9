/** Chooses, for each mesh dimension, the way to run an operator that moves the fewest bytes. */
import { ELEMENT_BYTES } from "../../core/dtype.ts";
import type { DeviceMesh } from "./mesh.ts";
import { Fanned, FANNED, type Placement, REPLICATE, Shard, SUM } from "./placement.ts";
import type { Call, Decision, Rule, Strategy } from "./rules/rule.ts";

export interface Operand {
  readonly placements: readonly Placement[];
  readonly tracked: boolean;
  readonly written: boolean;
}

/** Moving a tensor that is written means moving it back too, and losing its views. */
const WRITE_PENALTY = 1000;

function costOf(from: Placement, to: Placement): number {
  if (from.equals(to)) return 0;
  if (from.is_replicate()) return 1e-6;
  return (from.is_partial() ? 2 : 1) * (to.is_shard() ? 0.5 : 1);
}

function candidates(
  call: Call,
  rule: Rule | undefined,
  now: readonly Placement[],
  ranks: number,
  earlier: readonly Decision[],
): Strategy[] {
  const found = now.flatMap(
    (placement, input) => (placement instanceof Shard && rule?.follow(input, placement, ranks, earlier)) || [],
  );
  const pending = now.map((placement) => placement.equals(SUM));
  const keepsDtype = call.signature.outputs.every(({ dtype }) =>
    call.tensors.every((x, at) => !pending[at] || x.dtype === dtype),
  );
  if (pending.includes(true) && keepsDtype && rule?.isLinear?.(pending))
    found.push({ inputs: pending.map((waits) => (waits ? SUM : REPLICATE)), outputs: call.outputs.map(() => SUM) });
  return [...found, { inputs: now.map(() => REPLICATE), outputs: call.outputs.map(() => REPLICATE) }];
}

/** Marks the copies whose gradients will differ from rank to rank, so that the backward pass sums them. */
function withGradients({ inputs, outputs }: Strategy, operands: readonly Operand[], meshDim: number): Strategy {
  const differs =
    inputs.some((placement) => !placement.is_replicate()) ||
    operands.some(({ tracked, placements }) => tracked && placements[meshDim] instanceof Fanned);
  if (!differs) return { inputs, outputs };
  const fan = (placement: Placement): Placement => (placement.is_replicate() ? FANNED : placement);
  return { inputs: inputs.map(fan), outputs: outputs.map(fan) };
}

export function chooseStrategies(
  call: Call,
  rule: Rule | undefined,
  operands: readonly Operand[],
  mesh: DeviceMesh,
): Decision[] {
  const decisions: Decision[] = [];
  mesh.shape.forEach((ranks, meshDim) => {
    const now = operands.map(({ placements }) => placements[meshDim]);
    const cost = ({ inputs }: Strategy): number =>
      call.tensors.reduce((total, tensor, at) => {
        const bytes = (tensor.numel() + 1) * ELEMENT_BYTES[tensor.dtype];
        const isLost = operands[at].written && !now[at].equals(inputs[at]);
        return total + bytes * (costOf(now[at], inputs[at]) + (isLost ? WRITE_PENALTY : 0));
      }, 0);
    const best = candidates(call, rule, now, ranks, decisions).reduce((a, b) => (cost(b) < cost(a) ? b : a));
    decisions.push({ ...withGradients(best, operands, meshDim), ranks });
  });
  return decisions;
}
