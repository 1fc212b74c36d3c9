/** Operators that only move, pick or add elements, and so work on each part apart. Also conversions and factories. */
import type { DType } from "../../core/dtype.ts";
import { check, invariant } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { callContext } from "../context.ts";
import { weakConstant } from "../define.ts";
import * as p from "../parameters.ts";
import { bind, fullLike, primitiveNamed, Value, window, type WindowAttributes } from "../prims/index.ts";
import {
  defineComplexOp,
  defineRule,
  type Given,
  isNumeric,
  overwrite,
  type Rule,
  type RuleContext,
} from "./define.ts";
import { Complex, converted, type Numeric, realPart } from "./number.ts";

/** The view that `view` is of the real part, taken of the pairs. Undefined if it is no view of one of `inputs`. */
function sameView(view: Value, inputs: readonly Numeric[]): Numeric | undefined {
  const input = inputs.find((each) => realPart(each) === view);
  if (input) return input;
  const {
    op,
    attrs,
    inputs: [parent],
  } = view.node;
  const base = primitiveNamed(op).restride && sameView(parent, inputs);
  if (!(base instanceof Complex)) return base ? view : undefined;
  const { pairs } = base;
  if (op === "window") {
    const { sizes, starts, steps } = attrs as WindowAttributes;
    const rows = [...steps.map((row) => [...row, 0]), [...sizes.map(() => 0), 1]];
    return Complex.ofPairs(window(pairs, { sizes: [...sizes, 2], starts: [...starts, 0], steps: rows }));
  }
  const { sizes, order } = (attrs ?? {}) as { sizes?: S.Size[]; order?: number[] };
  const widened = sizes ? { sizes: [...sizes, 2] } : order ? { order: [...order, order.length] } : attrs;
  return Complex.ofPairs(bind(primitiveNamed(op), [pairs], widened));
}

/** Numbers that stand for elements, unlike a factor such as `alpha`. */
const ELEMENTS = new Set(["value", "fill_value", "s"]);

/** The arguments for one part. A real tensor or number has an imaginary part of zero. */
export function partOf(args: Given, { record }: RuleContext, part: "re" | "im"): Given {
  const pick = (leaf: unknown): unknown => {
    if (!(leaf instanceof Value)) return leaf instanceof Complex ? leaf[part] : leaf;
    return part === "re" ? leaf : leaf.weak ? weakConstant(0) : fullLike(leaf, 0);
  };
  const entries = Object.entries(args).map(([name, value]) => {
    const { kind, raw } = record.params[name];
    return [name, raw || (kind === "scalar" && !ELEMENTS.has(name)) ? value : mapLeaves(value, pick)];
  });
  return Object.fromEntries(entries);
}

/** For an operator that is linear in all its tensors together. */
export const partwise: Rule = (args, context) => {
  const { record, real, wantsComplex } = context;
  const inputs = leavesOf(args).filter(isNumeric);
  const { writes } = callContext();
  const run = (part: "re" | "im"): unknown => {
    const result = real(partOf(args, context, part));
    return writes.pop()?.value ?? result;
  };
  const re = run("re");
  const views = leavesOf(re).map((leaf) => record.aliasing && sameView(leaf as Value, inputs));
  const imaginary = views.every(Boolean) ? [] : leavesOf(run("im"));
  const isComplex = wantsComplex || !args.dtype;
  let next = 0;
  const result = mapLeaves(re, (leaf) => {
    const at = next++;
    return views[at] ?? (isComplex ? new Complex(leaf as Value, imaginary[at] as Value) : leaf);
  });
  return record.name.endsWith("_") ? overwrite(inputs[0], result as Numeric) : result;
};

defineRule(
  `reshape flatten unflatten permute transpose t squeeze unsqueeze expand select narrow slice split chunk unbind
  atleast_1d atleast_2d atleast_3d tensor_split vsplit hsplit dsplit broadcast_to broadcast_tensors ravel swapaxes
  movedim unfold as_strided diagonal linalg.diagonal meshgrid detach contiguous clone resolve_conj resolve_neg positive
  cat stack hstack vstack dstack column_stack block_diag cartesian_prod combinations repeat tile repeat_interleave roll
  flip flipud fliplr rot90 tril triu diag diag_embed diagflat nn.functional.pad constant_pad_nd nn.functional.unfold
  nn.functional.pixel_shuffle nn.functional.pixel_unshuffle nn.functional.channel_shuffle
  gather index_select take take_along_dim index masked_select scatter_add index_copy index_fill put slice_scatter
  select_scatter diagonal_scatter index_put index_assign_ masked_fill masked_scatter fill fill_diagonal_ zero_
  neg sum mean cumsum diff trace sum_to_size linspace full full_like new_full scalar_tensor`,
  partwise,
);

/** As bytes, the pairs lie along the last axis. */
defineRule<{ input: Numeric; dtype?: DType }>("view", (args, context) => {
  if (!args.dtype) return partwise(args, context);
  const { input } = args;
  const [leading, last] = [input.sizes.slice(0, -1), input.sizes.at(-1) ?? 1];
  const real = input instanceof Complex ? input.pairs.reshape([...leading, S.mul(last, 2)]) : input;
  const result = context.real({ ...args, input: real }) as Value;
  if (!context.wantsComplex) return result;
  check(result.size(-1) % 2 === 0, "the last axis must hold whole complex numbers");
  return Complex.ofPairs(result.reshape([...leading, result.size(-1) / 2, 2]));
});

defineRule("scatter", (args, context) => {
  check(args.reduce !== "multiply", "cannot multiply complex tensors");
  return partwise(args, context);
});

const truthOf = (x: unknown): unknown => (x instanceof Complex ? x.isZero().not() : x);
const onTruths: Rule = (args, { real }) => real(mapLeaves(args, truthOf) as Given);

defineRule(
  "all any count_nonzero nonzero argwhere nonzero_static logical_and logical_or logical_xor logical_not bool",
  onTruths,
);
defineRule("where", (args, context) => ("input" in args ? partwise : onTruths)(args, context));

defineRule<{ input: Numeric; other: Numeric }>("view_as reshape_as expand_as", ({ input, other }, context) => {
  const args = { input, other: realPart(other) };
  return input instanceof Complex ? partwise(args, context) : context.real(args);
});

const CONJUGATE_IS_COPY =
  "conj(), adjoint(), H and mH copy a complex tensor, so a write would not reach the original: use resolve_conj() or clone()";
const conjugate: Rule<{ input: Complex }> = ({ input }) => input.conj();

defineRule("conj_physical", conjugate);
defineRule("conj", conjugate, CONJUGATE_IS_COPY);
defineRule("adjoint", (args, context) => (partwise(args, context) as Complex).conj(), CONJUGATE_IS_COPY);
defineRule<{ input: Complex }>("real", ({ input }) => input.re);

// As in PyTorch, a conversion to a real dtype drops the imaginary part.
defineRule<{ input: Complex }>("byte char short int long half bfloat16 float double", (args, { real }) => {
  const result = real({ ...args, input: args.input.re }) as Value;
  return result === args.input.re ? result.mul(1) : result;
});

defineRule<{ input: Numeric; dtype: DType }>("type", ({ input, dtype }, { wantsComplex }) => {
  if (wantsComplex) return Complex.of(converted(input, dtype));
  return dtype === "bool" ? truthOf(input) : realPart(input).mul(1).to(dtype);
});

defineRule<{ input: Numeric; src: Numeric }>("copy_", (args, context) =>
  args.input instanceof Complex
    ? partwise(args, context)
    : context.real({ ...args, src: args.input.dtype === "bool" ? truthOf(args.src) : realPart(args.src) }),
);

/** For what makes elements and reads only its tensor's shape. `complete` gives the result, from a way to make a real one. */
const making =
  (complete: (make: () => Value) => Complex): Rule =>
  (args, { real, wantsComplex }) => {
    const make = (): Value => real({ ...args, input: args.input && realPart(args.input as Numeric) }) as Value;
    return wantsComplex || !args.dtype ? complete(make) : make();
  };

defineRule(
  "zeros zeros_like new_zeros ones ones_like new_ones empty empty_like new_empty eye",
  making((make) => Complex.of(make())),
);
defineRule(
  "rand rand_like",
  making((make) => new Complex(make(), make())),
);
defineRule(
  "randn randn_like",
  making((make) => new Complex(make(), make()).mul(Math.SQRT1_2)),
);

defineRule<{ input: Complex; std?: Value }>("uniform_ normal_", (args, { real }) => {
  const { input, std } = args;
  const draw = (): Value => {
    real({ ...args, input: input.re, ...(std && { std: std.to(input.re.dtype).mul(Math.SQRT1_2) }) });
    const write = callContext().writes.pop();
    invariant(write, "a fill wrote nothing");
    return write.value;
  };
  return overwrite(input, new Complex(draw(), draw()));
});

function checkParts(...parts: Numeric[]): void {
  const dtypes = parts.map((part) => (part instanceof Complex ? "a complex tensor" : part.dtype));
  check(
    dtypes.every((dtype) => dtype === dtypes[0] && (dtype === "float32" || dtype === "float64")),
    () => `expected float32 or float64 alone, but got ${dtypes.join(" and ")}`,
  );
}

function checkComplex(input: Numeric): asserts input is Complex {
  check(input instanceof Complex, () => `expected a complex tensor, but got ${(input as Value).dtype}`);
}

defineComplexOp(
  {
    name: "complex",
    doc: "Joins real and imaginary parts.",
    params: { real: p.tensor, imag: p.tensor },
    only: "function",
  },
  ({ real, imag }) => (checkParts(real, imag), new Complex(real as Value, imag as Value)),
);

defineComplexOp(
  {
    name: "polar",
    doc: "The complex numbers with these magnitudes and angles.",
    params: { abs: p.tensor, angle: p.tensor },
    only: "function",
  },
  ({ abs, angle }) => (checkParts(abs, angle), new Complex(realPart(angle).cos(), realPart(angle).sin()).mul(abs)),
);

const viewing = { params: { input: p.tensor }, only: "function", aliasing: "view" } as const;

defineComplexOp({ name: "imag", doc: "A view of the imaginary parts.", ...viewing }, ({ input }) => {
  checkComplex(input);
  return input.im;
});

defineComplexOp(
  { name: "view_as_real", doc: "A view with a last axis of size 2: the real and the imaginary part.", ...viewing },
  ({ input }) => {
    checkComplex(input);
    return input.pairs;
  },
);

defineComplexOp(
  { name: "view_as_complex", doc: "A view of a last axis of size 2 as complex numbers.", ...viewing },
  ({ input }) => {
    checkParts(input);
    const { sizes } = input;
    check(
      sizes.length > 0 && S.equal(sizes[sizes.length - 1], 2),
      () => `the last size must be 2, but the shape is ${S.show(sizes)}`,
    );
    return Complex.ofPairs(input as Value);
  },
);
