import { check } from "../../core/errors.ts";
import { range, wrapDim } from "../../core/layout.ts";
import { childrenOf, columnOf, isPlainObject, leavesOf } from "../../core/tree.ts";
import { default_generator, type Randomness, type Transform } from "../../host/index.ts";
import { cat } from "../tensor/generated/torch.ts";
import { checkChoice, checkCount, describeValue, keywords, Tensor } from "../tensor/index.ts";
import {
  type AnyFunction,
  asTemporaries,
  checkFunction,
  freeingTemporaries,
  runTransform,
  tensorLeaves,
  withLeaves,
} from "./transform.ts";

/** The dimension that holds the batch, or null for none. One entry may stand for a whole subtree. */
export type Dims = number | null | readonly Dims[] | { readonly [name: string]: Dims };

export interface VmapOptions {
  in_dims?: Dims;
  out_dims?: Dims;
  /** Whether the examples draw different random numbers or the same ones. By default, drawing any is an error. */
  randomness?: Randomness;
  /** Runs this many examples at a time, to bound the memory. */
  chunk_size?: number | null;
}

/** One dimension for each leaf of `tree`. */
function dimsOfLeaves(name: string, dims: Dims, tree: unknown): (number | null)[] {
  if (dims === null || Number.isInteger(dims)) return leavesOf(tree).map(() => dims as number | null);
  const children = childrenOf(tree);
  const isAlike = Array.isArray(dims) ? Array.isArray(tree) : isPlainObject(dims) && !Array.isArray(tree);
  check(
    isAlike && children?.length === Object.keys(dims).length && children.every(([key]) => String(key) in Object(dims)),
    () => `vmap: ${name} is ${JSON.stringify(dims)}, which does not have the structure of ${describeValue(tree)}`,
  );
  return children.flatMap(([key, child]) => dimsOfLeaves(name, Object(dims)[String(key)], child));
}

function batchFirst(leaf: unknown, dim: number | null): Tensor | null {
  if (dim === null) return null;
  check(leaf instanceof Tensor, () => `vmap: cannot map over ${describeValue(leaf)}: give it the in_dim null`);
  check(dim >= -leaf.ndim && dim < leaf.ndim, () => `vmap: ${describeValue(leaf)} has no dimension ${dim}`);
  return dim === 0 ? leaf : asTemporaries(() => leaf.movedim(dim, 0));
}

export function callBatched(name: string, fn: AnyFunction, args: readonly unknown[], options: VmapOptions): unknown {
  const { in_dims = 0, out_dims = 0, randomness = "error", chunk_size } = options;
  const leaves = leavesOf(args);
  const batches = dimsOfLeaves("in_dims", in_dims, args).map((dim, index) => batchFirst(leaves[index], dim));
  const sizes = [...new Set(batches.flatMap((batch) => (batch ? [batch.shape[0]] : [])))];
  check(sizes.length > 0, "vmap: at least one argument must be a tensor with an in_dim");
  check(sizes.length === 1, () => `vmap: the mapped dimensions must have one size, but have ${sizes.join(" and ")}`);

  let outDims: (number | null)[] = [];
  const run = (size: number, parts: readonly (Tensor | null)[]): unknown => {
    const body = (transform: Transform): unknown => {
      const examples = parts.map((part) => part && transform.wrap(part));
      // An argument with nothing mapped in it is passed on as the same object.
      let end = 0;
      const given = args.map((arg) => {
        const own = leavesOf(arg).map((leaf) => examples[end++] ?? leaf);
        return examples.slice(end - own.length, end).some(Boolean) ? withLeaves(arg, own) : arg;
      });
      return fn(...(given as never[]));
    };
    return runTransform({ name, kind: "batch", size, randomness }, body, (output, transform) => {
      const isSingle = output instanceof Tensor && Array.isArray(out_dims) && out_dims.length === 1;
      outDims = dimsOfLeaves("out_dims", isSingle ? out_dims[0] : out_dims, output);
      const results = leavesOf(output).map((leaf, index) => {
        const dim = outDims[index];
        if (dim === null && !(leaf instanceof Tensor)) return leaf;
        const [tensor] = tensorLeaves(name, "the results", leaf);
        if (dim === 0) return transform.unbatch(tensor);
        if (dim !== null) return transform.unbatch(tensor).movedim(0, wrapDim(dim, tensor.ndim + 1));
        check(!transform.has(tensor), "vmap: a result with the out_dim null must be the same for all examples");
        return transform.unwrap(tensor);
      });
      return withLeaves(output, results);
    });
  };

  const [total] = sizes;
  if (!chunk_size || chunk_size >= total) return run(total, batches);
  const state = default_generator.get_state();
  const chunks = range(Math.ceil(total / chunk_size)).map((chunk) => {
    if (randomness === "same") default_generator.set_state(state);
    const size = Math.min(chunk_size, total - chunk * chunk_size);
    const parts = asTemporaries(() => batches.map((batch) => batch && batch.narrow(0, chunk * chunk_size, size)));
    return freeingTemporaries(() => run(size, parts));
  });
  const pieces = chunks.map((chunk) => leavesOf(chunk) as Tensor[]);
  const joined = outDims.map((dim, at) => (dim === null ? pieces[0][at] : cat(columnOf(pieces, at), dim)));
  return withLeaves(chunks[0], joined);
}

export function checkBatchOptions(name: string, { randomness, chunk_size }: VmapOptions): void {
  checkChoice(`${name}: randomness`, randomness ?? "error", ["error", "same", "different"]);
  checkCount(`${name}: chunk_size`, chunk_size ?? 1);
}

/** Turns a function of one example into a function of a batch. Each operator runs once, for all examples. */
export function vmap<A extends unknown[], R>(
  fn: (...args: A) => R,
  ...rest: [...dims: [] | [in_dims: Dims] | [in_dims: Dims, out_dims: Dims], options?: VmapOptions]
): (...args: A) => R;
export function vmap(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  checkFunction("vmap", fn);
  const options = keywords<VmapOptions>("vmap", ["in_dims", "out_dims", "randomness", "chunk_size"], rest);
  // Here null does not ask for the default: it means that there is no batch dimension.
  const named = rest.at(-1);
  (["in_dims", "out_dims"] as const).forEach((name, position) => {
    if (rest[position] === null || (isPlainObject(named) && named[name] === null)) options[name] = null;
  });
  checkBatchOptions("vmap", options);
  return (...args) => freeingTemporaries(() => callBatched("vmap", fn, args, options));
}
