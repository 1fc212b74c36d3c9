/** The legality of fusion: lays two loops over one domain, and checks that every dependence stays inside a point. */
import { ELEMENT_BYTES } from "../core/dtype.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import {
  areTwinDots,
  type Axis,
  AXIS_ROLES,
  axisMasks,
  type Index,
  mapInstruction,
  operandsOf,
  type Ref,
  roleMask,
  type Store,
} from "../ir/loop.ts";
import type { PlanBuffer } from "../ir/plan.ts";
import { indexKey, InstructionList, pruneBody } from "./instruction-list.ts";
import { type Access, accessesOf, type LoopStage, loopStage, scatters } from "./stage.ts";

/** Why two stages stay apart, in words for the user. */
export type Refusal = string;

/** An axis of the common domain, and which part of an axis of each loop it is. */
interface Piece {
  readonly extent: Size;
  readonly parts: readonly ({ readonly axis: number; readonly weight: Size } | undefined)[];
}

/** The coarsest axes that refine both lists, which run from the outermost axis to the innermost. */
function refine(loops: readonly LoopStage[], lists: readonly number[][]): Piece[] | undefined {
  const sides = lists.map((list, side) =>
    list.map((axis) => ({ axis, weight: 1 as Size, left: loops[side].axes[axis].extent })),
  );
  const pieces: Piece[] = [];
  while (sides.every((side) => side.length > 0)) {
    const heads = sides.map((side) => side[side.length - 1]);
    const extent = S.exactDiv(heads[0].left, heads[1].left) === undefined ? heads[0].left : heads[1].left;
    pieces.push({ extent, parts: heads.map(({ axis, weight }) => ({ axis, weight })) });
    for (const [side, head] of heads.entries()) {
      const left = S.exactDiv(head.left, extent);
      if (left === undefined) return undefined;
      Object.assign(head, { left, weight: S.mul(head.weight, extent) });
      if (left === 1) sides[side].pop();
    }
  }
  return sides.every((side) => side.length === 0) ? pieces : undefined;
}

const OPERAND = "a matrix product reads each element of an operand many times";
const PRODUCTS = "both are matrix products, and not of one vector";
const DIFFERENT_ELEMENTS = "one reads elements that the other writes at a different point";

/** Matches the axes of two loops by the order in which each walks a buffer that they share. */
function align(loops: readonly [LoopStage, LoopStage], indices: readonly Index<Size>[]): Piece[] | Refusal {
  const walked = indices.map(({ strides }) =>
    range(strides.length)
      .filter((axis) => strides[axis] !== 0)
      .sort((a, b) => S.hint(strides[b]) - S.hint(strides[a])),
  );
  const idle = indices.map(({ strides }) => range(strides.length).filter((axis) => strides[axis] === 0));
  const shared = refine(loops, walked);
  if (!shared) return "they cover different elements of the tensor between them";
  const alone = idle.findIndex((axes) => axes.length === 0);
  if (alone < 0 || idle[1 - alone].length === 0) {
    const rest = refine(loops, idle);
    return rest ? [...shared, ...rest] : "they loop over different sizes";
  }
  // One loop has axes that the other lacks: it must reduce over exactly those.
  const wide = loops[1 - alone];
  const isReduced = wide.axes.every(({ role }, axis) => (role === "reduce") === idle[1 - alone].includes(axis));
  // A product may take in a reduction over its depth, which then lacks the other operand's axes.
  if (!isReduced && !(wide.kind === "matmul" && loops[alone].kind === "reduction"))
    return wide.kind === "matmul"
      ? OPERAND
      : "the result is broadcast, so fusing would compute it again for each reader";
  const partsOf = (axis: number): Piece["parts"] =>
    [0, 1].map((side) => (side === alone ? undefined : { axis, weight: 1 }));
  return [...shared, ...idle[1 - alone].map((axis) => ({ extent: wide.axes[axis].extent, parts: partsOf(axis) }))];
}

const RANKS = { pointwise: 0, reduction: 1, matmul: 2 };

function assignRoles(
  loops: readonly [LoopStage, LoopStage],
  pieces: readonly Piece[],
): (Piece & Axis<Size>)[] | Refusal {
  const leader = RANKS[loops[1].kind] > RANKS[loops[0].kind] ? 1 : 0;
  const [lead, other] = [loops[leader], loops[1 - leader]];
  const axes: (Piece & Axis<Size>)[] = [];
  for (const piece of pieces) {
    const [own, theirs] = [piece.parts[leader], piece.parts[1 - leader]];
    if (!own) return "they reduce over different axes";
    const { role } = lead.axes[own.axis];
    const isDepth = role === "reduce";
    if (other.kind === "pointwise") {
      if (lead.kind === "matmul" && isDepth && theirs) return OPERAND;
    } else if (theirs ? (other.axes[theirs.axis].role === "reduce") !== isDepth : lead.kind !== "matmul" || isDepth)
      return "they reduce over different axes";
    axes.push({ ...piece, role });
  }
  const rank = (piece: Piece & Axis<Size>): number[] => {
    const { axis, weight } = piece.parts[leader] ?? { axis: 0, weight: 1 };
    return [AXIS_ROLES.indexOf(piece.role), axis, -S.hint(weight)];
  };
  return axes.sort(
    (a, b) =>
      rank(a)
        .map((value, i) => value - rank(b)[i])
        .find((difference) => difference !== 0) ?? 0,
  );
}

/** Whether a buffer is read only once the reducing is over, by the one point that then writes there. */
function isReadLast(stage: LoopStage, buffer: number): boolean {
  const [masks, reduced] = [axisMasks(stage), roleMask(stage, "reduce")];
  const follows: boolean[] = [];
  return stage.body.every((instruction, ref) => {
    const touches = "buffer" in instruction && instruction.buffer === buffer;
    follows[ref] = touches || operandsOf(instruction).some((operand) => follows[operand]);
    return !follows[ref] || ((masks[ref] & reduced) === 0 && instruction.op !== "reduce" && instruction.op !== "dot");
  });
}

export interface MergeRequest {
  /** The buffer by which the loops are matched: one that the first writes, or that both read. */
  readonly through: number;
  readonly buffers: readonly PlanBuffer[];
  /** Whether a buffer is an output, or is read by some other stage. */
  isNeededElsewhere(buffer: number): boolean;
}

/** One loop that does the work of both; `first` runs before `second`. */
export function mergeLoops(first: LoopStage, second: LoopStage, request: MergeRequest): LoopStage | Refusal {
  const loops = [first, second] as const;
  if (loops.some(scatters)) return "one of them scatters to positions that a tensor holds";
  const areProducts = first.kind === "matmul" && second.kind === "matmul";
  if (areProducts && loops.some((loop) => roleMask(loop, "row"))) return PRODUCTS;
  if ([...second.writes].some((buffer) => first.writes.has(buffer))) return "both write to one tensor";

  const accessTo = ({ body }: LoopStage, op: Access["op"]): Access | undefined =>
    accessesOf(body, op).find((access) => access.buffer === request.through);
  const indices = [accessTo(first, "store") ?? accessTo(first, "load"), accessTo(second, "load")].map(
    (access) => access?.index,
  );
  if (!indices.every((index) => index !== undefined)) return "they share no tensor";
  if (indices.some((index) => index.dynamic !== undefined)) return "one reads at positions that are computed";
  const pieces = align(loops, indices);
  const axes = typeof pieces === "string" ? pieces : assignRoles(loops, pieces);
  if (typeof axes === "string") return axes;

  const merged = new InstructionList();
  const stores: Store<Size>[] = [];
  for (const [side, loop] of loops.entries()) {
    const overCommonAxes = ({ offset, strides }: Index<Size>): Index<Size> => ({
      offset,
      strides: axes.map(({ parts: { [side]: part } }) => (part ? S.mul(strides[part.axis], part.weight) : 0)),
    });
    const refs: Ref[] = [];
    for (const [position, original] of loop.body.entries()) {
      const isUnchanged = side === 0 && !("index" in original);
      const instruction = isUnchanged ? original : mapInstruction(original, (ref) => refs[ref], overCommonAxes);
      const node = loop.instructionNodes[position];
      if (side === 0 && instruction.op === "store") stores.push(instruction);
      if (side === 0 || instruction.op !== "load" || !first.writes.has(instruction.buffer)) {
        refs.push(side === 0 ? merged.append(instruction, node) : merged.add(instruction, node));
        continue;
      }
      const store = stores.find(
        ({ buffer, index }) => buffer === instruction.buffer && indexKey(index) === indexKey(instruction.index),
      );
      if (!store) return DIFFERENT_ELEMENTS;
      // The value skips memory, but is still rounded as memory would have rounded it.
      const { dtype } = request.buffers[store.buffer];
      const isRounded =
        ELEMENT_BYTES[dtype] >= 4 || dtype === "bool" || ["narrow", "load"].includes(merged.body[store.x].op);
      const { type, mask } = instruction;
      const x = isRounded ? store.x : merged.add({ op: "narrow", type, dtype, x: store.x }, node);
      const zero = (): Ref => merged.add({ op: "constant", type, value: 0 }, node);
      refs.push(mask === undefined ? x : merged.add({ op: "select", type, condition: mask, x, y: zero() }, node));
    }
  }

  const body = pruneBody(merged, (buffer) => second.writes.has(buffer) || request.isNeededElsewhere(buffer));
  // Only an empty tensor reads it. Without it, a back end would not walk the reduced axes.
  if (axes.some(({ role }) => role === "reduce") && !body.body.some(({ op }) => op === "reduce" || op === "dot"))
    return "nothing uses the reduction's result";
  const stage = loopStage(
    axes.map(({ extent, role }) => ({ extent, role })),
    body,
    [...new Set([...first.nodes, ...second.nodes])],
  );
  if (areProducts && !areTwinDots(stage)) return PRODUCTS;
  for (const store of accessesOf(stage.body, "store")) {
    if (!stage.reads.has(store.buffer)) continue;
    if (stage.kind !== "pointwise" && !isReadLast(stage, store.buffer))
      return "it would overwrite a tensor that it is still reading";
    const loads = accessesOf(stage.body, "load").filter(({ buffer }) => buffer === store.buffer);
    if (loads.some(({ index }) => indexKey(index) !== indexKey(store.index))) return DIFFERENT_ELEMENTS;
  }
  return stage;
}
