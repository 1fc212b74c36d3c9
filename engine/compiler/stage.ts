/** The unit of scheduling: a loop or a template over the plan's buffers. */
import { product, type Size } from "../core/size.ts";
import type { Computation } from "../ir/kernel.ts";
import type { Axis, AxisRole, Instruction, Loop, ScalarType } from "../ir/loop.ts";
import type { ScalarSource } from "../ir/plan.ts";
import type { TracedBody } from "./instruction-list.ts";

interface Accesses {
  readonly reads: ReadonlySet<number>;
  readonly writes: ReadonlySet<number>;
  /** The graph nodes that it computes; the first is the one it was made for. */
  readonly nodes: readonly number[];
}

export interface LoopStage extends Accesses, Loop<Size>, TracedBody {
  readonly kind: "pointwise" | "reduction" | "matmul";
}

export interface TemplateStage extends Accesses {
  readonly kind: "template";
  readonly computation: Computation<Size>;
  readonly scalars: readonly { readonly source: ScalarSource; readonly type: ScalarType }[];
}

export type Stage = LoopStage | TemplateStage;

export type Access = Extract<Instruction<Size>, { op: "load" | "store" }>;

export const accessesOf = (body: readonly Instruction<Size>[], op: Access["op"]): Access[] =>
  body.filter((instruction): instruction is Access => instruction.op === op);

export const extentOf = ({ axes }: LoopStage, role: AxisRole): Size =>
  product(axes.filter((axis) => axis.role === role).map(({ extent }) => extent));

export function loopStage(
  axes: readonly Axis<Size>[],
  { body, instructionNodes }: TracedBody,
  nodes: readonly number[],
): LoopStage {
  const buffers = (op: Access["op"]): Set<number> => new Set(accessesOf(body, op).map((access) => access.buffer));
  const has = (op: Instruction["op"]): boolean => body.some((instruction) => instruction.op === op);
  const kind = has("dot") ? "matmul" : axes.some((axis) => axis.role === "reduce") ? "reduction" : "pointwise";
  return { kind, axes, body, instructionNodes, nodes, reads: buffers("load"), writes: buffers("store") };
}

/** Whether it writes where tensors say, so that nothing is known of which point writes which element. */
export const scatters = (stage: LoopStage): boolean =>
  stage.body.some(
    (store) => store.op === "store" && (store.index.dynamic !== undefined || store.combiner !== undefined),
  );
