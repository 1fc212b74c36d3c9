/** Index simplification: puts a loop's axes in memory order, and merges those that every access walks as one. */
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { type Axis, AXIS_ROLES, type Index, type Loop, mapInstruction } from "../ir/loop.ts";
import { accessesOf, type LoopStage, scatters } from "./stage.ts";

/** Templates write rows of consecutive columns, so a transposed result swaps the operands. */
function faceColumns(stage: LoopStage): Loop<Size> {
  const [store] = accessesOf(stage.body, "store");
  const isTransposed = stage.axes.some(({ role }, axis) => role === "row" && store.index.strides[axis] === 1);
  if (!isTransposed || !stage.axes.some(({ role }) => role === "column")) return stage;
  return {
    axes: stage.axes.map(({ extent, role }) => ({
      extent,
      role: role === "row" ? "column" : role === "column" ? "row" : role,
    })),
    body: stage.body.map((instruction) =>
      instruction.op === "dot" ? { ...instruction, x: instruction.y, y: instruction.x } : instruction,
    ),
  };
}

/** The access that should be contiguous: a reduction's widest load, and otherwise the first store. */
function leadingIndex(stage: LoopStage): Index<Size> | undefined {
  const candidates = accessesOf(stage.body, stage.kind === "reduction" ? "load" : "store");
  return candidates.find(({ index }) => stage.kind === "matmul" || !index.strides.includes(0))?.index;
}

export function orderAxes(stage: LoopStage): Loop<Size> {
  const loop = stage.kind === "matmul" ? faceColumns(stage) : stage;
  const leading = leadingIndex(stage);
  const rank = (axis: number): number => AXIS_ROLES.indexOf(loop.axes[axis].role);
  // A scatter keeps its order, but for an axis along which it writes neighbours.
  const [store] = accessesOf(loop.body, "store");
  const stride = (axis: number): number =>
    scatters(stage) ? -Number(store.index.strides[axis] === 1) : Math.abs(S.hint(leading?.strides[axis] ?? 0));
  const sorted = range(loop.axes.length).sort((a, b) => rank(a) - rank(b) || stride(b) - stride(a));

  const indices = loop.body.flatMap((instruction) => ("index" in instruction ? [instruction.index] : []));
  const merged: (Axis<Size> & { readonly innermost: number })[] = [];
  for (const axis of sorted) {
    const [{ extent, role }, outer] = [loop.axes[axis], merged.at(-1)];
    const continues =
      outer?.role === role && indices.every(({ strides }) => strides[outer.innermost] === S.mul(strides[axis], extent));
    if (continues) merged.pop();
    merged.push({ extent: continues ? S.mul(outer.extent, extent) : extent, role, innermost: axis });
  }
  const reindex = ({ offset, strides }: Index<Size>): Index<Size> => ({
    offset,
    strides: merged.map(({ innermost }) => strides[innermost]),
  });
  return {
    axes: merged.map(({ extent, role }) => ({ extent, role })),
    body: loop.body.map((instruction) => mapInstruction(instruction, (ref) => ref, reindex)),
  };
}
