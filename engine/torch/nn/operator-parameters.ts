/** A layer that calls an operator has that operator's parameters, so they are defined once. Its types are generated. */
import type { Form } from "../../host/index.ts";
import type { Parameter } from "../../ops/parameters.ts";

type Entry = Parameter & { readonly name: string };

/** The leading tensors go to `forward`, and the rest to the constructor, but for a last one that PyTorch's modules lack. */
export function splitParameters({ names, parameters }: Form): { inputs: Entry[]; settings: Entry[] } {
  const all = parameters.map((parameter, at) => ({ ...parameter, name: names[at] }));
  const count = all.findLastIndex(({ kind, optional }) => !optional && (kind === "tensor" || kind === "operand")) + 1;
  const isLacked = ["dtype", "weight", "antialias"].includes(names[names.length - 1]);
  return { inputs: all.slice(0, count), settings: all.slice(count, isLacked ? -1 : undefined) };
}
