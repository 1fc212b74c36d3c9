/** Tells observers of the collectives that DTensors run, in both passes. */
import { check } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import { isThenable, untilSettled } from "../../core/tasks.ts";
import { modes } from "../../host/index.ts";
import type { Collective, CollectiveKind, StepPhase } from "../../protocol/sharding-plan.ts";
import { handOut } from "../tensor/blocks.ts";
import type { Tensor } from "../tensor/index.ts";

/** A collective before it is known where it happens. */
export type Traffic = Omit<Collective, "phase" | "module" | "site">;

const listeners = new Set<(collective: Collective) => void>();

/** Returns the function that stops it. */
export function listen(listener: (collective: Collective) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** The function that reports `traffic`, as coming from where the program is now. */
export function announcer(traffic: readonly Traffic[], phase: StepPhase): () => void {
  const { site, module } = position;
  return () => {
    for (const entry of traffic) for (const listener of listeners) listener({ ...entry, phase, site, module });
  };
}

/** Calls `observer` when a backward pass first reaches the operators that have just made `results`. */
export function onBackward(results: readonly Tensor[], observer: () => void): void {
  const { capture } = modes();
  if (capture) return capture.observeBackward?.(observer);
  const nodes = new Set(results.flatMap(({ edge }) => (edge ? [edge.node] : [])));
  let seen = new Set(nodes);
  for (const node of nodes) {
    (node.observers ??= []).push(() => {
      // A node that comes again belongs to the next pass through a retained graph.
      if (!seen.has(node)) return void seen.add(node);
      seen = new Set([node]);
      observer();
    });
  }
}

/** Records the collectives of DTensors: `mode.run(() => model(x).sum().backward())`. */
export class CommDebugMode {
  /** In the order in which they ran. */
  readonly collectives: Collective[] = [];

  /** Python's `with mode:`. It forgets what it recorded before. */
  run<T>(body: () => T): T {
    check(typeof body === "function", "CommDebugMode.run takes the block as a function");
    this.collectives.length = 0;
    const stop = listen((collective) => this.collectives.push(collective));
    const result = untilSettled(body, stop);
    return isThenable(result) ? (handOut(result) as T) : result;
  }

  get_total_counts(): number {
    return this.collectives.length;
  }

  get_comm_counts(): Partial<Record<CollectiveKind, number>> {
    const counts: Partial<Record<CollectiveKind, number>> = {};
    for (const { kind } of this.collectives) counts[kind] = (counts[kind] ?? 0) + 1;
    return counts;
  }
}
