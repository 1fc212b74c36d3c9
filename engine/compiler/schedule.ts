/** Fuses stages greedily, keeping them in an order that respects every dependence. */
import { memoize } from "../core/cache.ts";
import { hint } from "../core/size.ts";
import type { Graph } from "../ops/prims/index.ts";
import type { Target } from "../backend/runtime/backend.ts";
import { objectionTo } from "./fusion-profit.ts";
import type { Lowered } from "./lower.ts";
import { mergeLoops, type Refusal } from "./merge-loops.ts";
import { asMoments, separateRows } from "./moments.ts";
import { packNumbers } from "./pack-numbers.ts";
import { shareDispatches } from "./share-dispatches.ts";
import { splitBefore } from "./split-depth.ts";
import { accessesOf, type LoopStage, type Stage } from "./stage.ts";

interface Group {
  stage: Stage;
  position: number;
  readonly before: Set<Group>;
  readonly after: Set<Group>;
  /** Why it was not fused with each producer. */
  readonly refusals: Map<Group, Refusal>;
  mergedInto?: Group;
  /** Split products that run just before it, and whose shares it adds up. */
  firstHalves?: readonly Stage[];
}

/** Siblings further apart than this are not fused, since that would keep their results alive for long. */
const MAX_SIBLING_DISTANCE = 32;
/** A producer this far ahead moves down to its consumer if it can: searching all that lies between is quadratic. */
const FAR = 512;

function survivor(group: Group): Group {
  let current = group;
  while (current.mergedInto) current = current.mergedInto;
  return current;
}

function link(from: Group, to: Group): void {
  if (from === to) return;
  from.after.add(to);
  to.before.add(from);
}

class Scheduler {
  /** Merging leaves holes. */
  private readonly order: (Group | undefined)[];
  private readonly readers = new Map<number, Set<Group>>();
  readonly outputs: Set<number>;

  constructor(
    private readonly lowered: Lowered,
    graph: Graph,
    private readonly target: Target,
  ) {
    this.outputs = new Set(lowered.outputs.flatMap((place) => (place ? [place.buffer] : [])));
    const writers = new Map<number, Group[]>();
    this.order = lowered.stages.map((stage, position) => {
      const group: Group = { stage, position, before: new Set(), after: new Set(), refusals: new Map() };
      // The pieces of a concatenation are disjoint, and so need no order among themselves.
      const isPiece = graph.nodes[stage.nodes[0]].op === "cat";
      for (const buffer of stage.reads) for (const writer of writers.get(buffer) ?? []) link(writer, group);
      for (const buffer of stage.writes) {
        const earlier = memoize(writers, buffer, (): Group[] => []);
        for (const other of [...this.readersOf(buffer), ...(isPiece ? [] : earlier)]) link(other, group);
        earlier.push(group);
      }
      for (const buffer of stage.reads) this.readersOf(buffer).add(group);
      return group;
    });
  }

  private readersOf(buffer: number): Set<Group> {
    return memoize(this.readers, buffer, () => new Set());
  }

  fuse(): void {
    const { groups } = this;
    for (const group of groups) while (this.fuseWithProducer(survivor(group)));
    for (const group of this.target.kind === "gpu" ? groups : []) {
      if (!group.mergedInto && group.stage.kind === "reduction") this.fuseIntoProducts(group, group.stage);
      if (!group.mergedInto && group.stage.kind === "reduction") this.joinMoments(group, group.stage);
    }
    for (const group of groups) if (!group.mergedInto) this.fuseWithSibling(group);
    for (const group of this.target.sharesOfDepth ? this.groups : [])
      if (group.stage.kind === "matmul") this.finishInReduction(group, group.stage);
  }

  get groups(): Group[] {
    return this.order.filter((group) => group !== undefined);
  }

  /** A mean of a product's results, and the variance after it, become moments of that product. */
  private joinMoments(mean: Group, stage: LoopStage): void {
    const between = (first: Group, second: Group): number | undefined =>
      [...first.stage.writes].find((buffer) => second.stage.reads.has(buffer));
    const product = [...mean.before].find((group) => group.stage.kind === "matmul");
    for (const variance of product ? mean.after : []) {
      const [result, through] = [between(product!, mean), between(mean, variance)];
      const isNext = [...variance.before].every((earlier) => earlier === mean || mean.before.has(earlier));
      if (variance.stage.kind !== "reduction" || !isNext || result === undefined || through === undefined) continue;
      const request = { through, buffers: this.lowered.buffers, isNeededElsewhere: () => true };
      const [spread, rest] = separateRows(variance.stage);
      const isApart = rest.body.every(
        (each) => each.op !== "reduce" && !(each.op === "load" && spread.writes.has(each.buffer)),
      );
      const both = isApart ? mergeLoops(stage, spread, request) : "";
      const moments = typeof both !== "string" && asMoments(both);
      if (!moments) continue;
      mean.stage = moments;
      if (this.tryMerge(product!, mean, result)) return void (mean.stage = stage);
      if (rest.body.length === 0) {
        this.order[variance.position] = undefined;
        return this.absorb(product!, variance, product!.stage);
      }
      variance.stage = rest;
      const readers = [...variance.after];
      for (const reader of readers) link(product!, reader);
      for (const reader of readers) this.fuseWithProducer(survivor(reader));
      return;
    }
  }

  /** It comes last, so the product's first half need not be a group until the order is settled. */
  private finishInReduction(group: Group, stage: LoopStage): void {
    const { buffers } = this.lowered;
    for (const reader of group.after) {
      const split = reader.stage.kind === "reduction" && splitBefore(stage, reader.stage, buffers, this.target);
      if (!split) continue;
      buffers.push(split.buffer);
      group.stage = split.epilogue;
      const { firstHalves } = reader;
      if (!this.tryMerge(group, reader, split.through))
        return void (group.firstHalves = [split.product, ...(firstHalves ?? [])]);
      buffers.pop();
      group.stage = stage;
    }
  }

  /** A sum joins a product that reads the same tensor. A norm is computed again by each product that reads it. */
  private fuseIntoProducts(group: Group, stage: LoopStage): void {
    const summed = stage.body.flatMap((each) => (each.op === "reduce" ? [stage.body[each.x]] : []));
    const [load] = summed;
    for (const product of summed.length === 1 && load.op === "load" ? [...this.readersOf(load.buffer)] : []) {
      const [first, second] = product.position < group.position ? [product, group] : [group, product];
      const isApart = product.stage.kind === "matmul" && !second.before.has(first);
      if (isApart && load.op === "load" && !this.tryMerge(first, second, load.buffer)) return;
    }

    const [through] = stage.writes;
    const products = [...group.after];
    const isTemporary = !this.outputs.has(through) && this.lowered.buffers[through].count !== undefined;
    if (stage.writes.size > 1 || !isTemporary || products.length === 0) return;
    const merged: LoopStage[] = [];
    for (const { stage: product } of products) {
      if (product.kind !== "matmul" || [...stage.reads].some((buffer) => product.writes.has(buffer))) return;
      const both = mergeLoops(stage, product, {
        through,
        buffers: this.lowered.buffers,
        isNeededElsewhere: () => false,
      });
      if (typeof both === "string" || objectionTo(both, this.target)) return;
      merged.push(both);
    }
    products.forEach((product, index) => {
      product.stage = merged[index];
      product.before.delete(group);
      for (const earlier of group.before) link(earlier, product);
      for (const buffer of stage.reads) this.readersOf(buffer).add(product).delete(group);
    });
    for (const earlier of group.before) earlier.after.delete(group);
    this.order[group.position] = undefined;
    group.mergedInto = products[0];
  }

  private fuseWithProducer(consumer: Group): boolean {
    const size = (buffer: number): number => hint(this.lowered.buffers[buffer].count ?? 0);
    const links = [...consumer.before].flatMap((producer) => {
      const between = [...producer.stage.writes].filter((buffer) => consumer.stage.reads.has(buffer));
      return between.length === 0 ? [] : [{ producer, buffer: between.reduce((a, b) => (size(b) > size(a) ? b : a)) }];
    });
    // The largest tensor saves the most traffic, and the latest producer is the least likely to close a cycle.
    links.sort((a, b) => size(b.buffer) - size(a.buffer) || b.producer.position - a.producer.position);
    return links.some(({ producer, buffer }) => {
      const refusal = this.tryMerge(producer, consumer, buffer);
      if (refusal) consumer.refusals.set(producer, refusal);
      return !refusal;
    });
  }

  /** Two loops that walk one tensor in full can share the loads. */
  private fuseWithSibling(group: Group): void {
    const { stage } = group;
    if (stage.kind === "template" || stage.kind === "matmul") return;
    const walksAll = (loop: LoopStage, buffer: number): boolean =>
      accessesOf(loop.body, "load").some((load) => load.buffer === buffer && !load.index.strides.includes(0));
    for (
      let position = group.position - 1;
      position >= Math.max(group.position - MAX_SIBLING_DISTANCE, 0);
      position--
    ) {
      const sibling = this.order[position];
      const other = sibling?.stage;
      if (!sibling || !other || other.kind === "template" || other.kind === "matmul" || group.before.has(sibling))
        continue;
      const shared = [...stage.reads].find(
        (buffer) => other.reads.has(buffer) && walksAll(stage, buffer) && walksAll(other, buffer),
      );
      if (shared !== undefined && !this.tryMerge(sibling, group, shared)) return;
    }
  }

  private tryMerge(first: Group, second: Group, through: number): Refusal | undefined {
    if (first.stage.kind === "template" || second.stage.kind === "template")
      return "one of them is a hand-tuned template";
    const kinds = [first.stage.kind, second.stage.kind];
    if (second.before.has(first) && kinds.includes("matmul") && kinds.includes("reduction"))
      return "the second needs sums that the first has yet to finish";
    const isNeededElsewhere = (buffer: number): boolean =>
      this.outputs.has(buffer) ||
      this.lowered.buffers[buffer].count === undefined ||
      this.readersOf(buffer).size > 2 ||
      [...this.readersOf(buffer)].some((reader) => reader !== first && reader !== second);
    const merged = mergeLoops(first.stage, second.stage, { through, buffers: this.lowered.buffers, isNeededElsewhere });
    const refusal = typeof merged === "string" ? merged : objectionTo(merged, this.target);
    if (refusal !== undefined || typeof merged === "string") return refusal;

    // A product that moved down would keep both its operands alive.
    const sinks =
      first.stage.kind === "pointwise" &&
      second.position - first.position > FAR &&
      [...first.after].every(({ position }) => position >= second.position);
    const between = new Set<Group>([second]);
    for (const group of sinks ? [] : between) {
      for (const earlier of group.before) {
        if (earlier === first && group !== second) return "another kernel must run between them";
        if (earlier.position > first.position) between.add(earlier);
      }
    }
    if (sinks) {
      this.order[first.position] = undefined;
      this.order[(first.position = second.position)] = first;
    } else this.reorder(first, second, between);
    return void this.absorb(first, second, merged);
  }

  private absorb(first: Group, second: Group, merged: Stage): void {
    for (const group of [first, second]) for (const buffer of group.stage.reads) this.readersOf(buffer).delete(group);
    for (const buffer of merged.reads) this.readersOf(buffer).add(first);
    first.after.delete(second);
    for (const earlier of second.before) if (earlier.after.delete(second)) link(earlier, first);
    for (const later of second.after) if (later.before.delete(second)) link(first, later);
    for (const [producer, reason] of second.refusals) first.refusals.set(producer, reason);
    first.stage = merged;
    second.mergedInto = first;
  }

  /**
   * Moves `first`, with all that follows from it, past the last stage that `second` needs, and takes `second` out. The
   * others keep their order: were they to wait too, a tied weight's gradient would keep every layer's alive.
   */
  private reorder(first: Group, second: Group, needed: ReadonlySet<Group>): void {
    const start = first.position;
    const end = [...needed].reduce((last, group) => (group === second ? last : Math.max(last, group.position)), start);
    const span = this.order.slice(start, end + 1);
    const moved = new Set<Group | undefined>([first]);
    for (const group of span) if (group && [...group.before].some((earlier) => moved.has(earlier))) moved.add(group);
    [...span.filter((group) => !moved.has(group)), ...moved].forEach((group, offset) => {
      this.order[start + offset] = group;
      if (group) group.position = start + offset;
    });
    this.order[second.position] = undefined;
  }
}

function withFirstHalves(group: Group): Group[] {
  const halves = (group.firstHalves ?? []).map((stage) => ({
    ...group,
    stage,
    before: new Set(group.before),
    refusals: new Map(),
  }));
  for (const half of halves) group.before.add(half);
  return [...halves, group];
}

export interface Schedule {
  /** The stages of each dispatch. */
  readonly steps: readonly (readonly Stage[])[];
  readonly refusals: readonly { readonly steps: readonly [number, number]; readonly reason: string }[];
}

export function schedule(lowered: Lowered, graph: Graph, target: Target, fuse: boolean): Schedule {
  const scheduler = new Scheduler(lowered, graph, target);
  if (fuse) scheduler.fuse();
  const groups = scheduler.groups.flatMap(withFirstHalves);
  if (fuse && target.kind === "gpu") {
    const stages = groups.map(({ stage }) => stage);
    packNumbers(stages, lowered.buffers, scheduler.outputs).forEach((stage, index) => (groups[index].stage = stage));
  }
  const runs =
    fuse && target.kind === "gpu"
      ? shareDispatches(groups, lowered.buffers, target)
      : groups.map((group) => ({ members: [group], stages: [group.stage] }));
  const stepOf = new Map(runs.flatMap(({ members }, step) => members.map((group) => [group, step] as const)));
  const refusals = new Map<string, Schedule["refusals"][number]>();
  for (const group of groups) {
    for (const [producer, reason] of group.refusals) {
      const steps = [stepOf.get(survivor(producer)) ?? 0, stepOf.get(group) ?? 0] as const;
      if (steps[0] !== steps[1]) refusals.set(steps.join(), { steps, reason });
    }
  }
  return { steps: runs.map(({ stages }) => stages), refusals: [...refusals.values()] };
}
