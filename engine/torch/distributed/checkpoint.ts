/** Checkpoints in which each rank writes only its own shards, and that load on any mesh, or on none. */
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { isPlainObject, mapLeaves } from "../../core/tree.ts";
import { loadState } from "../nn/state-dict.ts";
import { handOut } from "../tensor/blocks.ts";
import { checkGiven, no_grad, temporaries, Tensor } from "../tensor/index.ts";
import { DTensor } from "./dtensor.ts";
import { product } from "./mesh.ts";
import { REPLICATE } from "./placement.ts";
import { movedBy } from "./redistribute.ts";
import { shardsOf } from "./sharded.ts";
import { localRuns } from "./spec.ts";
import * as files from "../serialization/index.ts";
import * as torch from "../tensor/generated/torch.ts";

/** By file name. */
export type CheckpointFiles = Record<string, Uint8Array<ArrayBuffer>>;

const INDEX = "index.safetensors";
const VERSION = 1;
/** An object with only this key stands for a DTensor, by its number. */
const MARK = "brazier.sharded";

interface Entry {
  readonly shape: number[];
  readonly dtype: DType;
  /** `runs` has, for each dimension, the `[start, length]` of the positions that the file holds. */
  readonly pieces: { readonly file: string; readonly runs: [number, number][][] }[];
}

interface Index {
  readonly version: number;
  readonly sharded: Entry[];
  readonly value: unknown;
}

interface Stateful {
  state_dict(): unknown;
  load_state_dict(state: unknown): unknown;
}

const isStateful = (value: unknown): value is Stateful =>
  typeof Object(value).load_state_dict === "function" && "state_dict" in Object(value);

/** A file for each rank, and an index. `state_dict` is any nest of tensors and plain values; a module or an optimizer stands for its own. */
export function save(state_dict: unknown): Promise<CheckpointFiles> {
  const sharded: Entry[] = [];
  const contents = new Map<string, Record<string, Tensor>>();
  const describe = (leaf: unknown): unknown => {
    if (isStateful(leaf)) return mapLeaves(leaf.state_dict(), describe);
    if (!(leaf instanceof DTensor)) return leaf;
    const shards = movedBy(shardsOf(leaf), (each) => (each.is_partial() ? REPLICATE : each), "checkpoint");
    const { mesh, placements, locals } = shards;
    const pieces = locals.flatMap((local, position) => {
      const isCopy = placements.some((each, dim) => each.is_replicate() && mesh.coordinate(position, dim) > 0);
      if (isCopy || local.numel() === 0) return [];
      const file = `rank-${mesh.ranks[position]}.safetensors`;
      contents.set(file, Object.assign(contents.get(file) ?? {}, { [sharded.length]: local.detach() }));
      return [{ file, runs: leaf.shape.map((_, dim) => localRuns(shards, position, dim)) }];
    });
    return { [MARK]: sharded.push({ shape: leaf.shape, dtype: leaf.dtype, pieces }) - 1 };
  };
  const value = no_grad(() => mapLeaves(state_dict, describe));
  const all = [[INDEX, { version: VERSION, sharded, value } satisfies Index], ...contents] as const;
  const writing = all.map(([name, content]) => files.save(content).then((bytes) => [name, bytes] as const));
  return handOut(Promise.all(writing).then((written) => Object.fromEntries(written)));
}

/** Copies `piece` to its runs of `target`, from dimension `dim` on. */
function paste(target: Tensor, piece: Tensor, runs: Entry["pieces"][number]["runs"], dim = 0): void {
  if (dim === runs.length) return void target.copy_(piece);
  let offset = 0;
  for (const [start, length] of runs[dim])
    paste(target.narrow(dim, start, length), piece.narrow(dim, (offset += length) - length, length), runs, dim + 1);
}

/** What was saved, with whole, plain tensors on the CPU. */
export function read<T = Record<string, Tensor>>(checkpoint: Readonly<CheckpointFiles>): T {
  checkGiven(isPlainObject(checkpoint), "expected the files that checkpoint.save gave", checkpoint);
  const opened = new Map<string, unknown>();
  const open = <Content>(name: string): Content => {
    check(Object.hasOwn(checkpoint, name), () => `the checkpoint lacks its file ${name}`);
    return memoize(opened, name, () => files.load(checkpoint[name])) as Content;
  };
  const assemble = (number: number, { shape, dtype, pieces }: Entry): Tensor => {
    const whole = torch.empty(shape, { dtype, device: "cpu" });
    let count = 0;
    for (const { file, runs } of pieces) {
      const piece = open<Record<number, Tensor | undefined>>(file)[number];
      const expected = runs.map((along) => along.reduce((sum, [, length]) => sum + length, 0));
      check(
        piece?.shape.join() === expected.join() && piece.dtype === dtype,
        () => `${file} does not belong to this checkpoint`,
      );
      paste(whole, piece, runs);
      count += piece.numel();
    }
    check(count === product(shape), "the checkpoint's index is damaged: its shards do not make up a whole tensor");
    return whole;
  };
  return temporaries(() => {
    const { version, sharded, value } = open<Index>(INDEX);
    check(
      version === VERSION,
      () => `the checkpoint has format version ${version}, and this release reads version ${VERSION}`,
    );
    const restore = (node: unknown): unknown => {
      if (Array.isArray(node)) return node.map(restore);
      if (node instanceof Map) return new Map([...node].map(([key, child]) => [key, restore(child)]));
      if (!isPlainObject(node)) return node;
      const number = node[MARK];
      return typeof number === "number"
        ? assemble(number, sharded[number])
        : Object.fromEntries(Object.entries(node).map(([key, child]) => [key, restore(child)]));
    };
    return restore(value) as T;
  });
}

/** Fills `state_dict` in place, however its tensors are sharded now. A module or an optimizer loads its own. */
export function load(state_dict: object, checkpoint: Readonly<CheckpointFiles>): void {
  const [targets, sources] = [new Map<string, Tensor>(), new Map<string, unknown>()];
  const afterwards: (() => unknown)[] = [];
  const match = (target: object, saved: unknown, path: string): void => {
    if (isStateful(target)) return void afterwards.push(() => target.load_state_dict(saved));
    for (const [key, child] of Object.entries(target) as [string, unknown][]) {
      check(Object.hasOwn(Object(saved) as object, key), () => `the checkpoint has no "${path}${key}"`);
      const source: unknown = Reflect.get(saved as object, key);
      if (child instanceof Tensor) {
        targets.set(path + key, child);
        sources.set(path + key, source);
      } else if (isStateful(child) || isPlainObject(child) || Array.isArray(child))
        match(child, source, `${path}${key}/`);
      else afterwards.push(() => Reflect.set(target, key, source));
    }
  };
  match(state_dict, read(checkpoint), "");
  loadState("the checkpoint", targets, sources, { strict: true });
  for (const action of afterwards) action();
}
