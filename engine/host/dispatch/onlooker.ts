/** Lets the playground follow a script's calls, to learn what its training step is. */
import type { BoundCall } from "./bind.ts";

export interface Onlooker {
  callOperator(call: BoundCall, run: () => unknown): unknown;
  callModule(module: object, args: readonly unknown[], run: () => unknown): unknown;
}

export let onlooker: Onlooker | undefined;

export function setOnlooker(next: Onlooker | undefined): void {
  onlooker = next;
}
