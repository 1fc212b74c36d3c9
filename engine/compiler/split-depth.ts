/**
 * A product with too few results to fill a GPU is split along its depth, and a second dispatch adds up the shares. Where a
 * norm or a softmax comes next, the compiler does the splitting, so that the reduction can be that second dispatch.
 */
import type { Target } from "../backend/runtime/backend.ts";
import { denseLayout, range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { areTwinDots, type Index, type Instruction, mapInstruction, momentsOf, type Ref } from "../ir/loop.ts";
import type { PlanBuffer } from "../ir/plan.ts";
import { InstructionList, pruneBody } from "./instruction-list.ts";
import { sealKernel } from "./seal-kernel.ts";
import { accessesOf, extentOf, type LoopStage, loopStage, scatters } from "./stage.ts";

/** One workgroup holds a row of the reduction, and loads every share of it. */
const MOST = { length: 4096, shares: 16, loads: 2 ** 15 };

export interface Split {
  /** Writes the shares to `buffer`, which is the next of the plan's. */
  readonly product: LoopStage;
  readonly buffer: PlanBuffer;
  /** Adds them up, and does the rest of the product's loop. */
  readonly epilogue: LoopStage;
  /** What the reduction reads of the epilogue. */
  readonly through: number;
}

const hasKnownSizes = ({ axes, body }: LoopStage): boolean =>
  [...axes.map(({ extent }) => extent), ...body.flatMap((each) => ("index" in each ? each.index.strides : []))].every(
    (size) => typeof size === "number",
  );

/** Undefined unless `reduction` sweeps short rows of the product's result, and the device would gain by a split. */
export function splitBefore(
  product: LoopStage,
  reduction: LoopStage,
  buffers: readonly PlanBuffer[],
  target: Target,
): Split | undefined {
  const load = accessesOf(reduction.body, "load").find(({ buffer }) => product.writes.has(buffer));
  const readsRows = load?.index.strides.some((stride, axis) => stride === 1 && reduction.axes[axis].role === "reduce");
  const isPlain = product.body.every(
    (x) => x.op !== "reduce" && (x.op !== "dot" || (x.type === "f32" && x.mask === undefined)),
  );
  const length = S.hint(extentOf(reduction, "reduce"));
  const depth = product.axes.findIndex(({ role }) => role === "reduce");
  if (!load || !readsRows || !isPlain || depth < 0 || length > MOST.length) return undefined;
  if (scatters(product) || areTwinDots(product) || momentsOf(product).length > 0 || !hasKnownSizes(product))
    return undefined;

  const { kernel, sizes } = sealKernel([product], buffers, "none");
  const outermost = S.hint(product.axes[depth].extent);
  const counts = range(Math.min(MOST.shares, Math.floor(MOST.loads / length)), 1).filter((n) => outermost % n === 0);
  const shares = target.sharesOfDepth?.(kernel, sizes.map(S.hint), counts) ?? 1;
  if (shares === 1) return undefined;

  const [store] = accessesOf(product.body, "store").filter(({ buffer }) => buffer === load.buffer);
  const extents = product.axes.slice(0, depth).map(({ extent }) => extent);
  const order = range(depth).sort((a, b) => S.hint(store.index.strides[b]) - S.hint(store.index.strides[a]));
  const [{ strides }, count, buffer] = [denseLayout(extents, order), S.product(extents), buffers.length];
  const share = outermost / shares;
  const axes = product.axes.map((axis, at) => (at === depth ? { ...axis, extent: share } : axis));

  const multiplied = rebuild(
    product,
    (index) => [S.mul(index.strides[depth], share), ...index.strides],
    (dot, add) => {
      const index = { offset: 0, strides: [count, ...strides, ...axes.slice(depth).map(() => 0)] };
      const x = add(dot);
      add({ op: "store", buffer, index, x });
      return x;
    },
  );
  const added = rebuild(
    product,
    (index) => index.strides.slice(0, depth),
    (_, add) =>
      range(shares)
        .map((part) => add({ op: "load", type: "f32", buffer, index: { offset: S.mul(count, part), strides } }))
        .reduce((x, y) => add({ op: "binary", type: "f32", fn: "add", x, y })),
  );
  return {
    product: loopStage(
      [{ extent: shares, role: "parallel" }, ...axes],
      pruneBody(multiplied, (written) => written === buffer),
      product.nodes.filter(
        (node) => node <= product.instructionNodes[product.body.findIndex(({ op }) => op === "dot")],
      ),
    ),
    buffer: { dtype: "float32", count: S.mul(count, shares) },
    epilogue: loopStage(
      extents.map((extent) => ({ extent, role: "parallel" })),
      pruneBody(added, () => true),
      product.nodes,
    ),
    through: load.buffer,
  };
}

/** The product's body over other axes, with something else for its `dot`. */
function rebuild(
  { body, instructionNodes }: LoopStage,
  stridesOf: (index: Index<Size>) => Size[],
  replace: (dot: Instruction<Size>, add: (instruction: Instruction<Size>) => Ref) => Ref,
): InstructionList {
  const list = new InstructionList();
  const refs: Ref[] = [];
  body.forEach((original, position) => {
    const add = (instruction: Instruction<Size>): Ref => list.append(instruction, instructionNodes[position]);
    const move = (index: Index<Size>): Index<Size> => ({ offset: index.offset, strides: stridesOf(index) });
    const instruction = mapInstruction(original, (ref) => refs[ref], move);
    refs.push(instruction.op === "dot" ? replace(instruction, add) : add(instruction));
  });
  return list;
}
