import { choose } from "../../engine/codegen/wasm/arithmetic.ts";
import type { BodyEmitter } from "../../engine/codegen/wasm/body.ts";
import { transpose } from "../../engine/codegen/wasm/elements.ts";
import {
  access,
  add,
  divide,
  type Expr,
  type Int,
  minimum,
  multiply,
  subtract,
} from "../../engine/codegen/wasm/expression.ts";
import { constantValue, LANE_INDICES, LANES, vectorOf } from "../../engine/codegen/wasm/value.ts";
import { bind, rangeOf, type Scope, walk, type Walk } from "../../engine/codegen/wasm/walk.ts";
import type { Ref } from "../../engine/ir/loop.ts";

/**
 * How an operand is read. `across` suits one that is contiguous along its own rows or columns, `transpose` one that
 * is contiguous along the depth, and `gather` any other.
 */
export type PackOrder = "across" | "transpose" | "gather";

/** An operand of a matrix product, and the panels that it is copied to: [panel][depth][width] float32s. */
export interface Packing {
  readonly ref: Ref;
  readonly axes: readonly number[];
  readonly depthAxes: readonly number[];
  readonly order: PackOrder;
  readonly width: number;
  readonly panelBytes: number;
}

export interface Span {
  readonly begin: Int;
  readonly count: Int;
}

/** Rows or columns, however many axes they have, are numbered with the last axis padded to whole vectors. */
export function spanWalk({ f, extents }: BodyEmitter, axes: readonly number[], span: Span, vector: boolean): Walk {
  const whole: Walk = { axes, extents, vector, padding: LANES };
  return { ...whole, range: rangeOf(f, whole, span.begin, span.count) };
}

/** Evaluates a block of an operand, whatever its loader computes, straight into panels. */
export function emitPack(
  emitter: BodyEmitter,
  batch: Scope,
  packing: Packing,
  side: Span,
  depth: Span,
  target: Expr,
): void {
  const { f, extents } = emitter;
  const { ref, axes, order, width, panelBytes } = packing;
  const sideWalk = spanWalk(emitter, axes, side, true);
  const wholeDepth: Walk = { axes: packing.depthAxes, extents, vector: order === "transpose" };
  const depthWalk = { ...wholeDepth, range: rangeOf(f, wholeDepth, depth.begin, depth.count) };
  const sideOffset = (position: Int): Int =>
    add(multiply(position, 4), multiply(divide(position, width), panelBytes - 4 * width));
  const store = (address: Int, offset: number, vector: Expr): void =>
    emitter.on(ref, () => f.do(access("v128.store", address, offset, vector)));
  // Padding is zeroed: stray denormals there would slow the product down.
  const fetch = (scope: Scope): Expr => {
    const value = emitter.value(scope, ref);
    const active = scope.lanes?.active;
    return vectorOf(f, active ? choose(f, active, value, constantValue(value.type, 0)) : value);
  };

  if (order === "across") {
    return walk(f, [batch], depthWalk, (steps, step) => {
      const line = f.let(add(target, multiply(step, 4 * width)));
      walk(f, steps, sideWalk, ([scope], position) => store(add(line, sideOffset(position)), 0, fetch(scope)));
    });
  }
  walk(f, [batch], sideWalk, ([group], position) => {
    const start = f.let(add(target, sideOffset(position)));
    const at = (step: Int): Int => f.let(add(start, multiply(step, 4 * width)));
    if (order === "gather") return walk(f, [group], depthWalk, ([scope], step) => store(at(step), 0, fetch(scope)));
    const { axis, coordinate, parent, lanes } = group;
    const lines = LANE_INDICES.map((lane) => {
      const line = add(coordinate, lane);
      return bind(f, parent!, axis, f.let(lanes!.active ? minimum(line, subtract(extents[axis], 1)) : line));
    });
    // A tail writes up to three steps too many. The next run overwrites them, and panels have room for the last.
    walk(f, lines, depthWalk, (scopes, step) => {
      const address = at(step);
      const rows = scopes.map((scope) => vectorOf(f, emitter.value(scope, ref)));
      transpose(f, rows).forEach((vector, i) => store(address, 4 * width * i, vector));
    });
  });
}
