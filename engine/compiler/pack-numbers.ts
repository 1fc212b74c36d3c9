/** Each buffer takes one of a kernel's few bindings, so the single numbers that one loop computes share a buffer. */
import * as S from "../core/size.ts";
import type { PlanBuffer } from "../ir/plan.ts";
import { loopStage, type Stage } from "./stage.ts";

/** Rewrites the stages, and grows the buffers that are shared. `pinned` are those that outlive the plan. */
export function packNumbers(stages: readonly Stage[], buffers: PlanBuffer[], pinned: ReadonlySet<number>): Stage[] {
  const writers = new Map<number, number>();
  const excluded = new Set(pinned);
  for (const stage of stages) {
    for (const buffer of stage.writes) writers.set(buffer, (writers.get(buffer) ?? 0) + 1);
    if (stage.kind === "template") for (const buffer of [...stage.reads, ...stage.writes]) excluded.add(buffer);
  }
  const isNumber = (buffer: number): boolean =>
    buffers[buffer].count === 1 &&
    buffers[buffer].dtype === "float32" &&
    writers.get(buffer) === 1 &&
    !excluded.has(buffer);

  const places = new Map<number, { readonly buffer: number; readonly offset: number }>();
  for (const { writes } of stages) {
    const numbers = [...writes].filter(isNumber);
    if (numbers.length < 2) continue;
    numbers.forEach((buffer, offset) => places.set(buffer, { buffer: numbers[0], offset }));
    buffers[numbers[0]] = { dtype: "float32", count: numbers.length };
  }
  return stages.map((stage) => {
    if (stage.kind === "template" || ![...stage.reads, ...stage.writes].some((buffer) => places.has(buffer)))
      return stage;
    const body = stage.body.map((instruction) => {
      const place = "buffer" in instruction && places.get(instruction.buffer);
      if (!place) return instruction;
      const index = { ...instruction.index, offset: S.add(instruction.index.offset, place.offset) };
      return { ...instruction, buffer: place.buffer, index };
    });
    return loopStage(stage.axes, { body, instructionNodes: stage.instructionNodes }, stage.nodes);
  });
}
