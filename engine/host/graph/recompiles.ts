/** Says what changed between two compiles. */
import type { Signature } from "../../compiler/signature.ts";
import type { Origin } from "../../core/artifacts.ts";
import { printAttributes } from "../../ir/graph.ts";
import type { RecordedCall, Segment } from "./segment.ts";
import { match, type Symbolization } from "./symbols.ts";
import { skeletonOf } from "./trie.ts";

type CallOutline = Pick<RecordedCall, "signature" | "step" | "grad">;

/** What is remembered of a compiled segment. It holds no tensor. */
export interface Precedent {
  readonly calls: readonly CallOutline[];
}

export const precedentOf = ({ calls }: Segment): Precedent => ({
  calls: calls.map(({ signature, step, grad }) => ({ signature, step, grad })),
});

const nameOf = ({ call }: Signature): string => call.record.name;

function differenceOf(before: CallOutline, now: CallOutline): string {
  const [old, current, name] = [before.signature, now.signature, nameOf(now.signature)];
  if (nameOf(old) !== name) return `the function called ${name} where it had called ${nameOf(old)}`;
  if (before.grad !== now.grad) return `grad mode is now ${now.grad ? "on" : "off"}`;
  if (old.call.device !== current.call.device)
    return `the device changed from ${old.call.device} to ${current.call.device}`;
  const typesOf = ({ inputs }: Signature): string =>
    inputs.map(({ dtype, geometry }) => `${geometry.sizes.length}-dim ${dtype}`).join(", ");
  if (typesOf(old) !== typesOf(current))
    return `the tensors passed to ${name} changed from (${typesOf(old)}) to (${typesOf(current)})`;
  if (JSON.stringify(old.call.settings) !== JSON.stringify(current.call.settings))
    return "autocast or the allowed attention kernels changed";
  for (const [index, [parameter, { kind }]] of Object.entries(current.call.record.params).entries()) {
    const [was, is] = [old, current].map(({ call }) => printAttributes({ [parameter]: call.args[index] ?? null }));
    if (was === is || kind === "size" || kind === "sizes") continue;
    if (kind === "scalar" || kind === "operand")
      return `${parameter} of ${name} is another kind of value: a tensor, a whole number or a fraction`;
    return `an argument of ${name} changed from ${was} to ${is}`;
  }
  if (before.step.replaceAll("*", "+") === now.step.replaceAll("*", "+"))
    return `requires_grad changed on a tensor passed to ${name}`;
  return `${name} was given other tensors, or tensors with other strides`;
}

function changedInteger(
  segment: Segment,
  { sizes }: Symbolization,
  position: number,
): { reason: string; origin: Origin } {
  const change = `from ${sizes[position]} to ${segment.integers[position]}`;
  const external = segment.externals.findLast(({ firstInteger }) => firstInteger <= position);
  if (external && position - external.firstInteger < segment.tensors[external.id].ndim) {
    const { signature, origin } = segment.calls.find(({ inputs }) => inputs.includes(external.id)) as RecordedCall;
    return {
      reason: `size ${position - external.firstInteger} of a tensor passed to ${nameOf(signature)} changed ${change}`,
      origin,
    };
  }
  const { signature, origin } = segment.calls.findLast(({ firstInteger }) => firstInteger <= position) as RecordedCall;
  return { reason: `an integer passed to ${nameOf(signature)} changed ${change}`, origin };
}

/** `rejected` is the latest graph of the same calls, if there is one. */
export function explainRecompile(
  segment: Segment,
  precedents: readonly Precedent[],
  rejected?: Symbolization,
): { reason: string; origin: Origin } {
  const { calls } = segment;
  const { origin } = calls[calls.length - 1];
  const failure = rejected && match(rejected, segment.integers);
  if (failure && "position" in failure) return changedInteger(segment, rejected, failure.position);
  if (failure && "guard" in failure) return { reason: `the guard ${failure.guard} no longer holds`, origin };
  // The nearest earlier graph shows what is new: it parts from this one latest, and then in the fewest ways.
  const partingFrom = (other: Precedent): number =>
    calls.findIndex(({ step }, position) => step !== other.calls[position]?.step);
  const nearness = (other: Precedent): number => {
    const at = partingFrom(other);
    if (at < 0) return calls.length;
    const twin = other.calls[at];
    return at + (twin && skeletonOf(twin.signature).id === skeletonOf(calls[at].signature).id ? 0.5 : 0);
  };
  const earlier = precedents.reduce((best, other) => (nearness(other) >= nearness(best) ? other : best));
  const index = partingFrom(earlier);
  if (index >= 0 && index < earlier.calls.length)
    return { reason: differenceOf(earlier.calls[index], calls[index]), origin: calls[index].origin };
  if (calls.length !== earlier.calls.length) {
    return {
      reason: `the function made ${calls.length} operator calls, where it had made ${earlier.calls.length}`,
      origin,
    };
  }
  return { reason: "other tensors of the graph are needed afterwards", origin };
}
