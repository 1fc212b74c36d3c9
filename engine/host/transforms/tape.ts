import { tensorOf, tracerOf } from "./cells.ts";
import { asTemporaries, isAt, type Optional, type ReverseLevel, type Tracer } from "./levels.ts";

/** The gradients of `inputs`, given those of `outputs`; null where none arrives. The tape stays as it is. */
export function walkBack(
  level: ReverseLevel,
  outputs: readonly Tracer[],
  grads: Optional,
  inputs: readonly Tracer[],
): Optional {
  const gradients = new Map<Tracer, Tracer>();
  const send = (targets: readonly Tracer[], values: Optional): void =>
    values.forEach((value, index) => {
      const target = targets[index];
      if (!value || !isAt(target, level)) return;
      const earlier = gradients.get(target);
      gradients.set(target, earlier ? tracerOf(tensorOf(earlier).add(tensorOf(value))) : value);
    });
  asTemporaries(() => {
    send(outputs, grads);
    for (const entry of level.tape.toReversed()) {
      const arrived = entry.outputs.map((output) => gradients.get(output) ?? null);
      if (arrived.some((gradient) => gradient !== null)) send(entry.inputs, entry.pullback(arrived));
    }
  });
  return inputs.map((input) => gradients.get(input) ?? null);
}
