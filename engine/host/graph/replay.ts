/** Runs recorded calls one by one, as eager mode would have. */
import { position } from "../../core/events.ts";
import { applySignature } from "../dispatch/dispatcher.ts";
import { gradientEdge, setHistory } from "../dispatch/history.ts";
import { copyInto } from "../dispatch/snapshot.ts";
import { enterModes, leaveModes, withModes } from "../tensor/modes.ts";
import type { Storage } from "../tensor/storage.ts";
import { realize, release, type Tensor } from "../tensor/tensor.ts";
import type { RecordedCall, Segment } from "./segment.ts";

/** Gives a tensor that was only recorded the elements of `result`, and its history if it has one. */
export function adoptResult(target: Tensor, result: Tensor): void {
  realize(result, "it is a result of a graph");
  // A copy, because a backward pass may have saved the storage that the result is in.
  target.storage.allocate(target.geometry.numel);
  copyInto(target, result);
  const edge = gradientEdge(result);
  if (edge) setHistory(target, edge);
}

export interface Replay {
  /** The storages that get their elements. */
  readonly wanted: Iterable<Storage>;
  /** New tensors to use in the place of some from outside, by their ids. */
  readonly standIns?: () => Map<number, Tensor>;
  /** False where the tensors have their history already. */
  readonly tracks?: boolean;
}

/** Runs `calls` on fresh tensors. */
export function replayCalls(
  segment: Segment,
  calls: readonly RecordedCall[],
  { wanted, standIns, tracks = true }: Replay,
): void {
  const { site, module } = position;
  const outer = enterModes({ capture: undefined, region: undefined, batching: undefined, scope: undefined });
  const restoreVersions = segment.noteVersions();
  const fresh = standIns?.() ?? new Map<number, Tensor>();
  try {
    for (const { signature, device, inputs, outputs, scalars, grad, origin } of calls) {
      Object.assign(position, origin);
      const tensors = inputs.map((id) => fresh.get(id) ?? segment.tensors[id]);
      const results = withModes({ grad: grad && tracks }, () => applySignature(signature, tensors, scalars, device));
      outputs.forEach((id, index) => signature.outputs[index].kind !== "write" && fresh.set(id, results[index]));
    }
    for (const storage of wanted) {
      const id = segment.made.get(storage) as number;
      adoptResult(segment.tensors[id], fresh.get(id) as Tensor);
    }
    for (const [id, result] of segment.isExposed ? fresh : []) {
      const edge = segment.tensors[id].origin && gradientEdge(result);
      if (edge) setHistory(segment.tensors[id], edge);
    }
  } finally {
    restoreVersions();
    fresh.forEach(release);
    leaveModes(outer);
    Object.assign(position, { site, module });
  }
}
