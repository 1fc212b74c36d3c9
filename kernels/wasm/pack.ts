import { choose } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import type { BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import { transpose } from "../../engine/backend/codegen/wasm/elements.ts";
import {
  access,
  add,
  type Expr,
  type Int,
  minimum,
  op,
  shuffle,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import {
  constantValue,
  fromLanes,
  LANE_INDICES,
  LANES,
  type Value,
  vectorOf,
} from "../../engine/backend/codegen/wasm/value.ts";
import { type Scope, walk } from "../../engine/backend/codegen/wasm/walk.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import { type ByteSource, loadBytes } from "./bytes.ts";
import type { Panels } from "./panels.ts";
import { type AxisGroups, bindAt, groupWalk, type Stage, ungrouped, within } from "./product.ts";

/** How one operand of a matrix product is copied to panels. */
export interface Packing {
  readonly ref: Ref;
  readonly axes: readonly number[];
  /** Rows or columns are numbered with the last axis padded to a multiple of this. */
  readonly padding: number;
  readonly depth: AxisGroups;
  /**
   * `across` suits an operand that is contiguous along its own rows or columns, `transpose` one that is contiguous
   * along the depth, and `gather` any other. `lanes` evaluates each of four rows or columns by itself.
   */
  readonly order: "across" | "transpose" | "gather" | "lanes";
  readonly panels: Panels;
  /** With `transpose`: bytes that are contiguous along the depth, and so can move as whole cells. */
  readonly bytes?: ByteSource;
}

/** A value with zeros in the lanes that do not exist: stray denormals there would slow a product down. */
export function activeValue(emitter: BodyEmitter, scope: Scope, ref: Ref): Value {
  const value = emitter.value(scope, ref);
  const active = scope.lanes?.active;
  return active ? choose(emitter.f, active, value, constantValue(value.type, 0)) : value;
}

/** Evaluates a block of an operand, whatever its loader computes, straight into panels. */
export function emitPack(
  { emitter, batch, spans: [side, depth], address }: Stage,
  packing: Packing,
  panelBytes: Int,
): void {
  const { f } = emitter;
  const { ref, order, panels, padding, bytes } = packing;
  const { steps } = panels.format;
  const wholeSide = groupWalk(emitter, ungrouped(packing.axes), { vector: true, padding });
  const depthWalk = within(
    f,
    groupWalk(emitter, packing.depth, { vector: order === "transpose", unroll: bytes ? steps : 1 }),
    depth,
  );
  const write = (scope: Scope, step: Int, target: Int): void =>
    emitter.on(ref, () => panels.write(f, step, [[f.let(target), activeValue(emitter, scope, ref)]]));

  if (order === "across") {
    const sideWalk = within(f, wholeSide, side);
    return walk(f, [batch], depthWalk, (lines, position) => {
      const step = f.let(position);
      const line = f.let(add(address, panels.lineOffset(step)));
      walk(f, lines, sideWalk, ([scope], cell) => write(scope, step, add(line, panels.cellOffset(cell, panelBytes))));
    });
  }
  if (order === "gather") {
    return walk(f, [batch], within(f, wholeSide, side), (group, cell) => {
      const start = f.let(add(address, panels.cellOffset(cell, panelBytes)));
      walk(f, group, depthWalk, ([scope], step) => write(scope, step, add(start, panels.lineOffset(step))));
    });
  }
  /** The lines that four steps of four rows make. */
  const linesOf = (rows: Expr[]): Expr[] => {
    if (steps === 1) return transpose(f, rows);
    const [upper, lower] = [0, 2].map((row) => f.let(op("i16x8.narrow_i32x4_s", rows[row], rows[row + 1])));
    if (steps === 4) return [op("i8x16.narrow_i16x8_s", upper, lower)];
    return [shuffle(upper, lower, [0, 2, 4, 6]), shuffle(upper, lower, [1, 3, 5, 7])];
  };
  f.for(0, side.count, LANES, (cell) => {
    const start = f.let(add(address, panels.cellOffset(cell, panelBytes)));
    const lines = LANE_INDICES.map((lane) =>
      bindAt(f, batch, wholeSide, add(side.begin, minimum(add(cell, lane), subtract(side.count, 1)))),
    );
    // A tail writes up to three steps too many. The next run overwrites them, and panels have room for the last.
    walk(f, lines, depthWalk, (scopes, step) => {
      const target = f.let(add(start, panels.lineOffset(step)));
      if (order === "lanes") {
        const lanes = scopes.map((scope) => emitter.value(scope, ref));
        return emitter.on(ref, () => panels.write(f, step, [[target, fromLanes(f, lanes)]]));
      }
      emitter.on(ref, () => {
        const vectors =
          bytes && scopes.length > LANES
            ? transpose(
                f,
                LANE_INDICES.map((lane) => loadBytes(emitter, scopes[lane * steps], bytes, steps === 4 ? 16 : 8)),
              )
            : linesOf(scopes.map((scope) => vectorOf(f, activeValue(emitter, scope, ref))));
        vectors.forEach((vector, line) => f.do(access("v128.store", target, line * panels.lineBytes, vector)));
      });
    });
  });
}
