import { invariant } from "../../../engine/core/errors.ts";
import { type KernelOfKind, loopsOf, resolveExtent } from "../../../engine/ir/kernel.ts";
import { type AxisRole, type Extent, type Index, type Loop, type Ref, type Store } from "../../../engine/ir/loop.ts";
import { axisMasks, dotsOf, momentsOf, operandsOf } from "../../../engine/ir/loop.ts";
import { type OperandReduction, operandReductions } from "../../../engine/ir/operand-reductions.ts";
import type { Direction } from "../tile.ts";

export type MatmulKernel = KernelOfKind<"matmul" | "matmul_bundle">;

/** How one operand lies in memory, as far as that decides the code. */
export interface Factor {
  readonly ref: Ref;
  /** The axes of its outer side. */
  readonly axes: readonly number[];
  /** Along which its elements are nearest to each other. */
  readonly direction: Direction;
  /** How many elements along `direction` are one aligned access. */
  readonly run: 1 | 4 | 8;
  /** They lie side by side along the operand's one axis in that direction, though maybe not aligned. */
  readonly adjacent: boolean;
  /** For packed weights: the extents of the last axes of depth, all of whose values come from one vector in memory. */
  readonly packet: readonly number[];
  /** Every value is exact in float16. */
  readonly half: boolean;
  /** Present where the loop also has sums over it. */
  readonly reduction?: OperandReduction;
}

/** The part of a problem that does not change among sizes of one kind. It is a cache key. */
export interface Form {
  readonly dot: Ref;
  /** A second product of the same vector, and the operand that it has in the place of the right one. */
  readonly twin?: { readonly dot: Ref; readonly right: Factor };
  readonly int64: boolean;
  readonly batchAxes: readonly number[];
  readonly depthAxes: readonly number[];
  /** The columns of the right one are those along which the result is contiguous, whatever their role in the loop. */
  readonly left: Factor;
  readonly right: Factor;
  readonly vectorStores: boolean;
  /** Where the loop stores moments: 0 if each row has its own, and 1 if each column has. */
  readonly momentSide?: number;
}

export interface Problem {
  readonly loop: Loop;
  /** Where the loop's instructions start among the kernel's. */
  readonly firstRef: number;
  readonly form: Form;
  readonly batch: number;
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
}

const LONGEST_PACKET = 64;

interface Access {
  readonly index: Index;
  readonly mask?: Ref;
}

/** The load that varies along the most axes among those that `root` needs. */
function mainLoad(loop: Loop, masks: readonly number[], root: Ref): Access | undefined {
  const needed = new Set([root]);
  let best: Access | undefined;
  let most = -1;
  for (let ref = root; ref >= 0; ref--) {
    if (!needed.has(ref)) continue;
    const instruction = loop.body[ref];
    for (const operand of operandsOf(instruction)) needed.add(operand);
    const count = loop.axes.filter((_, axis) => (masks[ref] >> axis) & 1).length;
    if (instruction.op === "load" && count > most) [best, most] = [instruction, count];
  }
  return best;
}

function isExactHalf(kernel: MatmulKernel, loop: Loop, ref: Ref): boolean {
  const instruction = loop.body[ref];
  if (instruction.op === "load") return kernel.buffers[instruction.buffer].dtype === "float16";
  if (instruction.op === "cast" && instruction.type === "f32") {
    const source = loop.body[instruction.x];
    return source.op === "load" && ["int8", "uint8"].includes(kernel.buffers[source.buffer].dtype);
  }
  if (instruction.op === "select") return [instruction.x, instruction.y].every((x) => isExactHalf(kernel, loop, x));
  if (instruction.op === "constant") return instruction.type === "f32" && instruction.value === 0;
  return instruction.op === "narrow" && instruction.dtype === "float16";
}

export function problemsOf(kernel: MatmulKernel, sizes: readonly number[]): Problem[] {
  let refs = 0;
  return loopsOf(kernel).map((loop) => problemOf(kernel, loop, (refs += loop.body.length) - loop.body.length, sizes));
}

function problemOf(kernel: MatmulKernel, loop: Loop, firstRef: number, sizes: readonly number[]): Problem {
  const reduction = operandReductions(loop);
  const masks = axisMasks(loop);
  const resolve = (extent: Extent): number => resolveExtent(extent, sizes);
  const extents = loop.axes.map(({ extent }) => resolve(extent));
  const axesOf = (role: AxisRole): number[] => loop.axes.flatMap((axis, at) => (axis.role === role ? [at] : []));
  const count = (axes: readonly number[]): number => axes.reduce((product, axis) => product * extents[axis], 1);

  /** About how many neighbours along the last of `axes` share a cache line. */
  const nearness = (access: Access | undefined, axes: readonly number[]): number => {
    const axis = axes.findLast((candidate) => extents[candidate] > 1);
    const stride = access && axis !== undefined ? Math.abs(resolve(access.index.strides[axis])) : 0;
    return stride === 0 ? 0 : Math.min(extents[axis!], 32) / stride;
  };
  const isAdjacent = (access: Access | undefined, axis: number | undefined): boolean => {
    if (!access || axis === undefined) return false;
    const { index, mask } = access;
    if (index.dynamic !== undefined || resolve(index.strides[axis]) !== 1) return false;
    return mask === undefined || !((masks[mask] >> axis) & 1);
  };
  const runOf = (access: Access | undefined, axes: readonly number[]): Factor["run"] => {
    const axis = axes[axes.length - 1];
    if (!access || !isAdjacent(access, axis)) return 1;
    const { index } = access;
    const steps = [index.offset, extents[axis], ...index.strides.filter((_, other) => other !== axis)].map(resolve);
    return ([8, 4] as const).find((run) => steps.every((step) => step % run === 0)) ?? 1;
  };

  const depthAxes = axesOf("reduce");
  const packetOf = (access: Access | undefined): number[] => {
    const repeats = (axis: number, at: number): boolean =>
      access?.index.strides[axis] === 0 && count(depthAxes.slice(at)) <= LONGEST_PACKET;
    const start = depthAxes.findIndex((axis, at) => at > 0 && repeats(axis, at));
    const own = depthAxes.slice(start).map((axis) => extents[axis]);
    return start > 0 && own.length > 1 && own.at(-1) === 4 ? own : [];
  };
  const factorOf = (ref: Ref, axes: readonly number[]): Factor => {
    const load = mainLoad(loop, masks, ref);
    const direction = nearness(load, depthAxes) > nearness(load, axes) ? "depth" : "outer";
    const along = direction === "depth" ? depthAxes : axes;
    const adjacent = along.length === 1 && isAdjacent(load, along[0]);
    return {
      ref,
      axes,
      direction,
      run: runOf(load, along),
      adjacent,
      packet: packetOf(load),
      half: isExactHalf(kernel, loop, ref),
      reduction: reduction?.operand === ref ? reduction : undefined,
    };
  };

  const [dot, twin] = dotsOf(loop);
  const [product, second] = [loop.body[dot], loop.body[twin]];
  invariant(product?.op === "dot", "a matmul kernel has no dot");
  const apart = reduction?.use === "total" ? reduction.stores : [];
  const store = loop.body.find((each, ref): each is Store => each.op === "store" && !apart.includes(ref));
  const factors = [factorOf(product.x, axesOf("row")), factorOf(product.y, axesOf("column"))];
  if (nearness(store, factors[0].axes) > nearness(store, factors[1].axes)) factors.reverse();
  const [left, right] = factors;
  const batchAxes = axesOf("parallel");
  const [moment] = momentsOf(loop);
  return {
    loop,
    firstRef,
    form: {
      dot,
      twin: second?.op === "dot" ? { dot: twin, right: factorOf(second.y, right.axes) } : undefined,
      int64: product.type === "i64",
      batchAxes,
      depthAxes,
      left,
      right,
      vectorStores: runOf(store, right.axes) > 1,
      momentSide: moment && Number(moment.index.strides[left.axes[0]] === 0),
    },
    batch: count(batchAxes),
    rows: count(left.axes),
    columns: count(right.axes),
    depth: count(depthAxes),
  };
}
