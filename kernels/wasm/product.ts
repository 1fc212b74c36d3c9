import type { Arguments } from "../../engine/backend/codegen/wasm/abi.ts";
import { axesOf, coneOf, refsOf } from "../../engine/backend/codegen/wasm/analysis.ts";
import { bindSizes, BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import { type Callee, type FunctionBuilder, integers } from "../../engine/backend/codegen/wasm/builder.ts";
import {
  divide,
  divideUp,
  type Expr,
  type Int,
  minimum,
  multiply,
  remainder,
  roundUp,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { bind, rangeOf, rootScope, type Scope, type Walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { type KernelBuffer, type KernelOfKind, resolveExtent } from "../../engine/ir/kernel.ts";
import { axisMasks, type Index, type Loop, type Ref, skipMask } from "../../engine/ir/loop.ts";
import { scatterCost } from "./loops.ts";
import { type Dot, type Format, formatOf } from "./panels.ts";
import type { Target } from "./template.ts";

/** An operand of a product: the instruction that gives it, all that it needs, and its own axes. */
export interface Side {
  readonly ref: Ref;
  readonly cone: readonly Ref[];
  readonly axes: readonly number[];
}

/** What the plans for a matmul kernel share. */
export interface Product {
  readonly loop: Loop;
  readonly buffers: readonly KernelBuffer[];
  readonly masks: readonly number[];
  readonly dot: Ref;
  readonly format?: Format;
  readonly sides: readonly Side[];
  readonly batchAxes: readonly number[];
  readonly depthAxes: readonly number[];
  readonly stores: readonly Ref[];
  readonly epilogue: readonly Ref[];
}

export function analyseProduct({ loop, buffers }: KernelOfKind<"matmul">): Product {
  const [dot] = refsOf(loop, "dot");
  const instruction = loop.body[dot] as Dot;
  const stores = refsOf(loop, "store");
  const side = (ref: Ref, role: "row" | "column"): Side => ({
    ref,
    cone: [...coneOf(loop, [ref])],
    axes: axesOf(loop, role),
  });
  return {
    loop,
    buffers,
    masks: axisMasks(loop),
    dot,
    format: formatOf(loop, buffers, instruction),
    sides: [side(instruction.x, "row"), side(instruction.y, "column")],
    batchAxes: axesOf(loop, "parallel"),
    depthAxes: axesOf(loop, "reduce"),
    stores,
    epilogue: [...coneOf(loop, stores, (ref) => ref === dot)],
  };
}

/** Runs of neighbouring axes that are walked as one. */
export type AxisGroups = readonly (readonly number[])[];

export const ungrouped = (axes: readonly number[]): AxisGroups => axes.map((axis) => [axis]);

/** Answers questions about a product at known sizes. */
export class SizedProduct {
  readonly product: Product;
  private readonly sizes: readonly number[];

  constructor(product: Product, sizes: readonly number[]) {
    this.product = product;
    this.sizes = sizes;
  }

  length(axes: readonly number[], padding = 1): number {
    return flatLength(
      axes.map((axis) => resolveExtent(this.product.loop.axes[axis].extent, this.sizes)),
      padding,
    ) as number;
  }

  /** The strides of each index among `refs`. */
  strides(refs: readonly Ref[]): number[][] {
    const indices = refs.flatMap((ref) => (this.product.loop.body[ref] as { index?: Index }).index ?? []);
    return indices.map(({ strides }) => strides.map((stride) => resolveExtent(stride, this.sizes)));
  }

  scatterCost(refs: readonly Ref[], axes: readonly number[]): number {
    return scatterCost(this.product.loop, this.product.masks, refs, axes.at(-1)!, this.sizes);
  }

  /** A convolution's taps are separate axes for the image, but one run for the filters. */
  group(refs: readonly Ref[], axes: readonly number[]): AxisGroups {
    const all = axes.length > 1 ? this.strides(refs) : [];
    const groups: number[][] = [];
    axes.forEach((axis, level) => {
      const continues =
        level > 0 && all.every((strides) => strides[axes[level - 1]] === strides[axis] * this.length([axis]));
      if (continues) groups.at(-1)!.push(axis);
      else groups.push([axis]);
    });
    return groups;
  }

  /** For an operand that is a plain view of a buffer: that buffer, and a key that names the view. */
  sourceOf({ ref, axes }: Side): { buffer: number; key: string } | undefined {
    const { loop, buffers, depthAxes, batchAxes } = this.product;
    const load = loop.body[ref];
    if (load.op !== "load" || load.mask !== undefined || load.index.dynamic !== undefined) return undefined;
    const { buffer, index } = load;
    if (buffers[buffer].access !== "read") return undefined;
    const [strides] = this.strides([ref]);
    const view = [batchAxes, axes, depthAxes].map((list) =>
      list.map((axis) => `${this.length([axis])}*${strides[axis]}`),
    );
    return { buffer, key: `${buffers[buffer].dtype} ${resolveExtent(index.offset, this.sizes)} ${view.join(";")}` };
  }
}

/** The number of flat positions of some extents, the last of which is padded. */
export function flatLength(extents: readonly Int[], padding = 1): Int {
  return extents.reduce<Int>(
    (length, extent, i) => multiply(length, i === extents.length - 1 ? roundUp(extent, padding) : extent),
    1,
  );
}

export function lengthOf(args: Arguments, loop: Loop, axes: readonly number[], padding = 1): Int {
  return flatLength(
    axes.map((axis) => args.size(loop.axes[axis].extent)),
    padding,
  );
}

export interface Span {
  readonly begin: Int;
  readonly count: Int;
}

/** Cuts `length` into blocks, and returns the one that `task` stands for and what remains of its number. */
export function takeBlock(f: FunctionBuilder, task: Int, length: Int, block: Int): [Span, Int] {
  const blocks = f.let(divideUp(length, block));
  const begin = f.let(multiply(remainder(task, blocks), block));
  return [{ begin, count: f.let(minimum(block, subtract(length, begin))) }, f.let(divide(task, blocks))];
}

/** A walk over whole groups. A group takes the place of its last axis. */
export function groupWalk(
  { f, extents }: BodyEmitter,
  groups: AxisGroups,
  options: Pick<Walk, "vector" | "padding" | "unroll"> = {},
): Walk {
  const merged = [...extents];
  for (const group of groups) merged[group.at(-1)!] = f.let(flatLength(group.map((axis) => extents[axis])));
  return { axes: groups.map((group) => group.at(-1)!), extents: merged, ...options };
}

export const within = (f: FunctionBuilder, whole: Walk, { begin, count }: Span): Walk => ({
  ...whole,
  range: rangeOf(f, whole, begin, count),
});

/** Binds a walk's axes at one flat position. A position in the padding is moved to the last real one. */
export function bindAt(f: FunctionBuilder, parent: Scope, whole: Walk, position: Int): Scope {
  const { axes, extents, padding = 1 } = whole;
  const { start } = rangeOf(f, whole, position, 1);
  return axes.reduce((scope, axis, level) => {
    const padded = padding > 1 && level === axes.length - 1;
    return bind(f, scope, axis, padded ? f.let(minimum(start[level], subtract(extents[axis], 1))) : start[level]);
  }, parent);
}

/** Whether anything of a block along `axes` is used, where the product has a mask that tells. */
export function isUsed(
  f: FunctionBuilder,
  args: Arguments,
  { loop, dot }: Product,
  axes: readonly number[],
  { begin }: Span,
): Expr | undefined {
  const mask = skipMask(loop, dot, axes);
  if (mask === undefined) return undefined;
  return new BodyEmitter(f, bindSizes(loop, args), args).value(bind(f, rootScope(f), axes[0], begin), mask).parts[0];
}

export interface Stage {
  readonly emitter: BodyEmitter;
  readonly args: Arguments;
  /** Has the batch axes bound. */
  readonly batch: Scope;
  readonly spans: readonly [Span, Span];
  readonly address: Expr;
}

/** Defines a function that evaluates part of the loop for a batch, within two spans. */
export function defineStage(
  { module, argumentsOf }: Target,
  { loop, batchAxes }: Product,
  name: string,
  build: (stage: Stage) => void,
): (batch: Int, first: Span, second: Span, address: Int) => Expr {
  const callee: Callee = module.define(
    name,
    integers(6),
    (f, number, begin, count, otherBegin, otherCount, address) => {
      const args = argumentsOf(f);
      const emitter = new BodyEmitter(f, bindSizes(loop, args), args);
      const batch = bindAt(f, rootScope(f), { axes: batchAxes, extents: emitter.extents }, number);
      build({
        emitter,
        args,
        batch,
        spans: [
          { begin, count },
          { begin: otherBegin, count: otherCount },
        ],
        address,
      });
    },
  );
  return (batch, first, second, address) =>
    callee(batch, first.begin, first.count, second.begin, second.count, address);
}
