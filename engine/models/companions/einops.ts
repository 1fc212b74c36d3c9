/** einops: reshaping, reducing and repeating by patterns of named axes, such as `"b (h d) n -> b h n d"`. */
import * as torch from "../../index.ts";
import { ArgumentError, Tensor } from "../../index.ts";

export type AxisLengths = Readonly<Record<string, number>>;

const REDUCTIONS = {
  sum: "sum",
  mean: "mean",
  min: "amin",
  max: "amax",
  prod: "prod",
  any: "any",
  all: "all",
} as const;
export type Reduction = keyof typeof REDUCTIONS | ((tensor: Tensor, dims: number[]) => Tensor);

type Demand = (condition: unknown, reason: string) => asserts condition;

/** One group of axes for each dimension. A number becomes an axis of its own, whose length is put in `lengths`. */
function parse(side: string, ellipsis: readonly string[], lengths: Map<string, number>, demand: Demand): string[][] {
  const axesOf = (word: string): string[] => {
    if (word === "...") return [...ellipsis];
    demand(/^(\d+|\p{L}[\p{L}\d_]*)$/u.test(word) && word !== "0", `"${word}" is not the name of an axis`);
    if (!/^\d/.test(word)) return [word];
    const name = `${word}#${lengths.size}`;
    return word === "1" ? [] : (lengths.set(name, Number(word)), [name]);
  };
  const groups = (side.match(/\([^()]*\)|[^\s()]+|[()]/g) ?? []).flatMap((term) => {
    demand(term !== "(" && term !== ")", "its parentheses are unbalanced or nested");
    if (term === "...") return ellipsis.map((axis) => [axis]);
    return [(term.match(/[^\s()]+/g) ?? []).flatMap(axesOf)];
  });
  const axes = groups.flat();
  const twice = axes.find((axis, at) => axes.indexOf(axis) !== at);
  demand(!twice, `the axis ${twice} appears twice on one side`);
  return groups;
}

const product = (sizes: readonly number[]): number => sizes.reduce((total, size) => total * size, 1);

function apply(
  kind: string,
  given: Tensor | readonly Tensor[],
  pattern: string,
  known: AxisLengths,
  reduction?: Reduction,
): Tensor {
  const tensor = given instanceof Tensor ? given : torch.stack([...given]);
  const demand: Demand = (condition, reason) => {
    if (!condition)
      throw new ArgumentError(`${kind} "${pattern}", of the shape [${tensor.shape.join(", ")}]: ${reason}`);
  };
  const sides = pattern.replaceAll("…", "...").split("->");
  demand(sides.length === 2, 'a pattern has one "->"');
  const hasEllipsis = sides[0].includes("...");
  demand(hasEllipsis || !sides[1].includes("..."), "the ellipsis is only on the right");
  demand(!/\([^)]*\.\.\./.test(sides[0]), "on the left, an ellipsis cannot be in parentheses");
  const named = parse(sides[0], [], new Map(), demand).length;
  demand(hasEllipsis ? tensor.ndim >= named : tensor.ndim === named, `the pattern has ${named} dimensions`);
  const ellipsis = Array.from({ length: tensor.ndim - named }, (_, at) => `...${at}`);
  const lengths = new Map(Object.entries(known));
  const [left, right] = sides.map((side) => parse(side, ellipsis, lengths, demand));
  const [from, to] = [left.flat(), right.flat()];
  for (const axis of Object.keys(known)) demand(from.includes(axis) || to.includes(axis), `it has no axis ${axis}`);

  const lengthOf = (axis: string): number => lengths.get(axis) as number;
  left.forEach((group, dim) => {
    const open = group.filter((axis) => !lengths.has(axis));
    demand(open.length <= 1, `the lengths of ${open.join(" and ")} cannot all be inferred: give some`);
    const [size, rest] = [tensor.shape[dim], product(group.filter((axis) => lengths.has(axis)).map(lengthOf))];
    demand(open.length > 0 ? size % rest === 0 : size === rest, `(${group.join(" ")}) does not fit the size ${size}`);
    if (open.length > 0) lengths.set(open[0], size / rest);
  });
  const [dropped, added] = [from.filter((axis) => !to.includes(axis)), to.filter((axis) => !from.includes(axis))];
  demand(dropped.length === 0 || reduction, `${dropped.join(" and ")} is only on the left: use reduce`);
  demand(added.length === 0 || kind === "repeat", `${added.join(" and ")} is only on the right: use repeat`);
  for (const axis of added) demand(lengths.has(axis), `the new axis ${axis} needs a length`);

  const kept = to.filter((axis) => from.includes(axis));
  let result = tensor.reshape(from.map(lengthOf)).permute([...kept, ...dropped].map((axis) => from.indexOf(axis)));
  if (reduction && dropped.length > 0) {
    demand(
      typeof reduction === "function" || Object.hasOwn(REDUCTIONS, reduction),
      `there is no reduction ${reduction}`,
    );
    if (typeof reduction === "function")
      result = reduction(
        result,
        dropped.map((_, at) => kept.length + at),
      );
    else
      result = (result.flatten(kept.length) as unknown as Record<string, (dim: number) => Tensor>)[
        REDUCTIONS[reduction]
      ](-1);
  }
  if (added.length > 0)
    result = result.reshape(to.map((axis) => (added.includes(axis) ? 1 : lengthOf(axis)))).expand(to.map(lengthOf));
  return result.reshape(right.map((group) => product(group.map(lengthOf))));
}

/** Splits, reorders and joins axes. A list of tensors is stacked first. */
export const rearrange = (
  tensor: Tensor | readonly Tensor[],
  pattern: string,
  axes_lengths: AxisLengths = {},
): Tensor => apply("rearrange", tensor, pattern, axes_lengths);

/** The same, and reduces the axes that are only on the left. */
export const reduce = (
  tensor: Tensor | readonly Tensor[],
  pattern: string,
  reduction: Reduction,
  axes_lengths: AxisLengths = {},
): Tensor => apply("reduce", tensor, pattern, axes_lengths, reduction);

/** The same, and repeats along the axes that are only on the right. */
export const repeat = (tensor: Tensor | readonly Tensor[], pattern: string, axes_lengths: AxisLengths = {}): Tensor =>
  apply("repeat", tensor, pattern, axes_lengths);

/** `torch.einsum` with names of any length, and the pattern last. */
export function einsum(...args: [...tensors: Tensor[], pattern: string]): Tensor {
  const letters = new Map<string, string>();
  const equation = (args.at(-1) as string).replace(/\p{L}[\p{L}\d_]*/gu, (name) => {
    if (!letters.has(name)) letters.set(name, String.fromCharCode(letters.size + (letters.size < 26 ? 97 : 39)));
    return letters.get(name) as string;
  });
  return torch.einsum(equation.replaceAll(" ", ""), args.slice(0, -1) as Tensor[]);
}

/** The size of each named dimension. `_` skips one, an ellipsis any number, and a number must be the size. */
export function parse_shape({ shape }: Tensor, pattern: string): Record<string, number> {
  const words = pattern.replaceAll("…", "...").match(/\S+/g) ?? [];
  const axes = words.flatMap((word) =>
    word === "..." ? Array<string>(Math.max(shape.length - words.length + 1, 0)).fill("_") : word,
  );
  const fits = (axis: string, dim: number): boolean =>
    axis === "_" || Number(axis) === shape[dim] || (/^\p{L}[\p{L}\d_]*$/u.test(axis) && axes.indexOf(axis) === dim);
  if (axes.length !== shape.length || !axes.every(fits))
    throw new ArgumentError(`parse_shape "${pattern}" must name each dimension of [${shape.join(", ")}] once`);
  return Object.fromEntries(axes.flatMap((axis, dim) => (/^\p{L}/u.test(axis) ? [[axis, shape[dim]]] : [])));
}

/** How many axes come before and after the `*`. */
function aroundStar(pattern: string): number[] {
  const sides = pattern.split("*").map((side) => side.match(/\S+/g)?.length ?? 0);
  if (sides.length !== 2) throw new ArgumentError(`the pattern "${pattern}" must have one *`);
  return sides;
}

/** Flattens what `*` stands for in each tensor, and joins them there. Also gives the shapes that `unpack` needs. */
export function pack(tensors: readonly Tensor[], pattern: string): [packed: Tensor, shapes: number[][]] {
  const [before, after] = aroundStar(pattern);
  const shapes = tensors.map(({ shape }) => shape.slice(before, shape.length - after));
  const flat = tensors.map((tensor, at) =>
    tensor.reshape(tensor.shape.toSpliced(before, shapes[at].length, product(shapes[at]))),
  );
  return [torch.cat(flat, before), shapes];
}

/** One of the sizes may be -1. */
export function unpack(tensor: Tensor, packed_shapes: readonly (readonly number[])[], pattern: string): Tensor[] {
  const [dim] = aroundStar(pattern);
  const counts = packed_shapes.map(product);
  const rest = counts.reduce((left, count) => left - Math.max(count, 0), tensor.size(dim));
  const parts = tensor.split(
    counts.map((count) => (count < 0 ? rest : count)),
    dim,
  );
  return parts.map((part, at) => part.reshape(part.shape.toSpliced(dim, 1, ...packed_shapes[at])));
}

/** `rearrange` as a layer. */
export class Rearrange extends torch.nn.Module {
  constructor(
    readonly pattern: string,
    readonly axes_lengths: AxisLengths = {},
  ) {
    super();
  }
  override forward(input: Tensor): Tensor {
    return rearrange(input, this.pattern, this.axes_lengths);
  }
}

/** `reduce` as a layer. */
export class Reduce extends torch.nn.Module {
  constructor(
    readonly pattern: string,
    readonly reduction: Reduction,
    readonly axes_lengths: AxisLengths = {},
  ) {
    super();
  }
  override forward(input: Tensor): Tensor {
    return reduce(input, this.pattern, this.reduction, this.axes_lengths);
  }
}
