/** A checkpoint's weights under a model's names. A quantized one counts as one weight, whatever its parts. */
import { check } from "../../core/errors.ts";
import * as torch from "../../index.ts";
import type { nn, Tensor } from "../../index.ts";
import { adaptKeys, type PublishedKeys, tiedNames, withoutHolder } from "../checkpoint-keys.ts";
import { type Checkpoint, chunksOf, type Stretch, type TensorType } from "./checkpoint.ts";
import { type Parts, QUANTIZED_PARTS } from "./layers.ts";

export interface StoredPart extends TensorType {
  readonly stretch: Stretch;
  /** Its name in the stretch. */
  readonly key: string;
}

export type Entry = Parts<StoredPart>;

function entriesOf({ stretches }: Checkpoint): Map<string, Entry> {
  const keys = new Set(stretches.flatMap(({ tensors }) => Object.keys(tensors)));
  const entries = new Map<string, Entry>();
  for (const stretch of stretches) {
    for (const [key, type] of Object.entries(stretch.tensors)) {
      const dot = key.lastIndexOf(".") + 1;
      const [owner, field] = [key.slice(0, dot), key.slice(dot)];
      const isPart = QUANTIZED_PARTS.includes(field) && keys.has(`${owner}qweight`);
      const name = isPart ? `${owner}weight` : key;
      entries.set(name, { ...(isPart && entries.get(name)), [isPart ? field : "weight"]: { ...type, stretch, key } });
    }
  }
  return entries;
}

/** Also those that the model has no place for. */
export function entriesFor(model: nn.Module, checkpoint: Checkpoint, keys: PublishedKeys): Map<string, Entry> {
  const standIns = new Map<Tensor, Entry>();
  const stored = [...entriesOf(checkpoint)].map(([name, entry]) => {
    const standIn = torch.empty([], { device: "meta" });
    standIns.set(standIn, entry);
    return [name, standIn] as const;
  });
  const state = adaptKeys(model, withoutHolder(model, Object.fromEntries(stored)), keys);
  const names = model.named_parameters().map(([name]) => name);
  check(
    names.some((name) => name in state),
    () =>
      `The checkpoint has none of ${model.constructor.name}'s weights, such as ${names[0]}. It starts with ${stored[0]?.[0]}`,
  );
  return new Map(Object.entries(state).map(([name, standIn]) => [name, standIns.get(standIn) as Entry]));
}

async function areEqual(a: Entry, b: Entry): Promise<boolean> {
  const describe = (entry: Entry): string =>
    Object.entries(entry)
      .map(([field, { dtype, shape }]) => `${field} ${dtype} ${shape.join()}`)
      .join();
  if (describe(a) !== describe(b)) return false;
  for (const [field, part] of Object.entries(a)) {
    for (const [first, count] of chunksOf(part.stretch)) {
      const own = (await part.stretch.read(first, count))[part.key];
      const other = (await b[field].stretch.read(first, count))[b[field].key];
      for (let index = 0; index < own.length; index++) if (!Object.is(own[index], other[index])) return false;
    }
  }
  return true;
}

/** The names of tied weights for which the checkpoint holds another value than for the first. */
export async function differingTies(model: nn.Module, entries: Map<string, Entry>): Promise<string[]> {
  const ownerOf = (name: string): nn.Module => model.get_submodule(name.slice(0, Math.max(0, name.lastIndexOf("."))));
  const differing: string[] = [];
  for (const [first, ...others] of tiedNames(model)) {
    const leader = entries.get(first);
    for (const name of leader ? others : []) {
      const entry = entries.get(name) as Entry;
      if (entry === leader || (await areEqual(leader as Entry, entry))) entries.set(name, leader as Entry);
      else {
        check(
          ownerOf(name) !== ownerOf(first),
          `The checkpoint's ${name} and ${first} differ, but the model shares them`,
        );
        differing.push(name);
      }
    }
  }
  return differing;
}
