/** What flex_attention adds to the passes: the user's formulas, and the walk over the blocks that a mask leaves. */
import { access, add, divide, type Int, minimum, multiply, op } from "../../engine/backend/codegen/wasm/expression.ts";
import { copyFormula, dependsOn, type Formula, SCORE_ARGUMENTS } from "../../engine/ir/formula.ts";
import type { Operand } from "../../engine/ir/kernel.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import type { Attention, CpuHead, Tile } from "./attention-head.ts";
import { type InlineLoop, sliced, type View, viewOf } from "./inline-loop.ts";
import type { Span } from "./product.ts";

type Visit = (begin: Int, end: Int, isFull?: Int) => void;

/** One head's part of the table and the formulas. */
export class CpuFlexHead {
  private readonly head: CpuHead;
  private readonly problem: Attention;
  private readonly flex: NonNullable<Attention["flex"]>;
  private readonly batchAndHead: readonly Int[];
  private readonly captured: readonly View[];

  constructor(head: CpuHead, problem: Attention, batchAndHead: readonly Int[]) {
    this.head = head;
    this.problem = problem;
    this.flex = problem.flex as CpuFlexHead["flex"];
    this.batchAndHead = batchAndHead;
    this.captured = (problem.captured ?? []).map((operand) => viewOf(head.f, head.args, operand));
  }

  /** Cuts queries where the mask's blocks end. */
  forEachBlockRow(begin: Int, end: Int, visit: Visit): void {
    const { f } = this.head;
    const height = this.flex.mask?.blockSizes[0];
    if (!height) return visit(begin, end);
    const first = f.variable(begin);
    f.while(op("i32.lt_s", first, end), () => {
      const last = f.let(minimum(multiply(add(divide(first, height), 1), height), end));
      visit(first, last);
      f.set(first, last);
    });
  }

  /** Visits the keys that a query's block sees, block by block. */
  forEachBlockSeen(query: Int, visit: Visit): void {
    const { f, keys } = this.head;
    if (!this.flex.mask) return visit(0, keys);
    const [height, width] = this.flex.mask.blockSizes;
    const row = sliced(f, this.head.view(this.problem.keyBlocks as Operand), divide(query, height));
    f.for(0, keys, width, (first) => {
      const block = f.let(divide(first, width));
      const entry = f.let(access("i32.load", sliced(f, row, block).address));
      f.if(op("i32.eq", op("i32.shr_s", entry, 1), block), () =>
        visit(first, f.let(minimum(add(first, width), keys)), f.let(op("i32.and", entry, 1))),
      );
    });
  }

  /** The modified score, which is -inf where it is hidden. */
  modify(loop: InlineLoop, score: Ref, tile: Tile): Ref {
    const { mask, score: formula } = this.flex;
    const args = this.argumentsOf(loop, score, tile);
    let visible = loop.constant(1, "bool");
    if (mask) {
      const isFull = loop.binary("ne", loop.index(tile.isFull as Int, 0, 0), loop.constant(0, "i32"));
      visible = loop.binary("or", isFull, this.inline(loop, mask.formula, args)[mask.formula.results[0]]);
    }
    const value = this.inline(loop, formula, [...args, visible])[formula.results[0]];
    return mask ? loop.select(visible, value, loop.constant(-Infinity)) : value;
  }

  /** Whether the backward pass adds to the gradients of captured tensors. */
  get adds(): boolean {
    return this.flex.gradient?.body.some(({ op }) => op === "store") ?? false;
  }

  /** The gradient of the score before it was modified. A loop that `adds` to the captured tensors' reduces along the keys. */
  gradient(loop: InlineLoop, [score, probability, incoming]: readonly Ref[], tile: Tile, adds: boolean): Ref {
    const formula = this.flex.gradient as Formula;
    const zero = loop.constant(0);
    // A hidden score's derivative may be anything.
    const counts = loop.binary("ne", probability, zero);
    const refs = this.inline(loop, formula, [...this.argumentsOf(loop, score, tile), counts, incoming]);
    const moves = dependsOn(formula, [SCORE_ARGUMENTS.score, SCORE_ARGUMENTS.key, SCORE_ARGUMENTS.visible]);
    for (const store of adds ? formula.body : []) {
      if (store.op !== "store") continue;
      const [dynamic, buffer] = [store.index.dynamic as Ref, loop.bufferOf(this.captured[store.buffer])];
      const mask = store.mask === undefined ? counts : loop.binary("and", counts, refs[store.mask]);
      const index = { offset: 0, strides: [0, 0], dynamic: refs[dynamic] };
      const added =
        moves[dynamic] || store.mask !== undefined
          ? { x: refs[store.x], mask }
          : { x: loop.reduce("sum", loop.select(mask, refs[store.x], zero)) };
      loop.add({ op: "store", buffer, index, ...added, combiner: "sum" });
    }
    return loop.select(counts, refs[formula.results[0]], zero);
  }

  private argumentsOf(loop: InlineLoop, score: Ref, { queries, keys, order }: Tile): Ref[] {
    const along = ({ begin }: Span, role: number): Ref =>
      loop.index(begin, ...order.map((axis) => Number(axis === role)));
    return [score, ...this.batchAndHead.map((at) => loop.index(at, 0, 0)), ...[queries, keys].map(along)];
  }

  /** Leaves its stores out. */
  private inline(loop: InlineLoop, formula: Formula, args: readonly Ref[]): Ref[] {
    return copyFormula(formula, (each) => {
      if (each.op === "argument") return args[each.position];
      if (each.op === "store") return -1;
      if (each.op !== "load") return loop.add(each);
      const index = { ...each.index, strides: [0, 0] };
      return loop.add({ ...each, buffer: loop.bufferOf(this.captured[each.buffer]), index });
    });
  }
}
