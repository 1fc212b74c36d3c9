/** `torch.fft`, and the short-time transforms. There is no complex dtype: a last axis of size 2 stands for one. */
import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range, wrapDim, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { requiring, full, iota, pad, scatter, type Value, where } from "./prims/index.ts";
import { beforePromotion } from "./context.ts";
import { type Arguments, defineOp } from "./define.ts";
import { asComplex, fromHalfSpectrum, resized, transform } from "./fourier.ts";
import { padOperator } from "./padding.ts";
import * as p from "./parameters.ts";
import { rotate } from "./repeats.ts";
import { slide } from "./shapes.ts";

const norms = p.choice("backward", "forward", "ortho");
type Norm = NonNullable<(typeof norms)["received"]>;

interface Kind {
  readonly doc: string;
  readonly inverse: boolean;
  /** The side that is real, while the other holds half a spectrum. */
  readonly real?: "input" | "output";
}

const KINDS: Record<string, Kind> = {
  fft: { doc: "The discrete Fourier transform", inverse: false },
  ifft: { doc: "The inverse discrete Fourier transform", inverse: true },
  rfft: { doc: "The first half of the spectrum of a real signal", inverse: false, real: "input" },
  irfft: { doc: "The real signal that has this half spectrum", inverse: true, real: "output" },
  hfft: { doc: "The real spectrum of a Hermitian signal that is given by half", inverse: false, real: "output" },
  ihfft: { doc: "The first half of the Hermitian signal that has this real spectrum", inverse: true, real: "input" },
};

function scaleOf(norm: Norm | null, inverse: boolean, count: number): number {
  if (norm === "ortho") return 1 / Math.sqrt(count);
  return (norm === "forward") === inverse ? 1 : 1 / count;
}

interface Request {
  readonly sizes: number[] | null;
  readonly dims: number[] | null;
  readonly norm: Norm | null;
  /** Whether the input is complex, if the caller says. */
  readonly complex?: boolean | null;
}

/** In floats, a last size of 2 can stand for complex numbers, unless the dimensions to transform need that axis. */
function isComplex({ inverse, real }: Kind, x: Value, { sizes, dims, complex = null }: Request): boolean {
  if (real === "input" || complex === false) return false;
  const rank = x.ndim - 1;
  const isPairs = rank >= ((dims ?? sizes)?.length ?? 1) && x.size(-1) === 2;
  if (complex) {
    check(
      isPairs,
      () => `a complex input has a last axis of size 2 after those to transform, but got ${S.show(x.sizes)}`,
    );
    return true;
  }
  const hasRoom = isPairs && (dims ?? []).every((dim) => -rank <= dim && dim < rank);
  // Half a spectrum of one number stands for no signal, unless a length is given.
  const isTooShort = (): boolean =>
    real === "output" && (sizes?.at(-1) ?? -1) === -1 && x.size(wrapDim(dims?.at(-1) ?? -1, rank)) === 1;
  const mayBe = hasRoom && isFloat(beforePromotion(x).dtype) && !isTooShort();
  // An inverse transform takes what a transform gave, but the others take signals of either kind.
  check(
    !mayBe || inverse,
    () =>
      `an input of shape ${S.show(x.sizes)} may be real, or hold complex numbers along its last axis: ` +
      "pass { complex: false } or { complex: true }",
  );
  return mayBe;
}

function fourier(kind: Kind, x: Value, request: Request): Value {
  const [{ inverse, real }, { sizes, dims, norm }] = [kind, request];
  check(x.ndim > 0, "cannot be applied to a 0-dim tensor");
  let z = isComplex(kind, x, request) ? x : asComplex(x);
  const count = sizes?.length ?? z.ndim - 1;
  const axes = wrapDims(dims ?? range(count, -count), z.ndim - 1);
  check(
    axes.length > 0 && (sizes ?? axes).length === axes.length,
    "needs dimensions to transform, and a size for each",
  );
  const last = axes.length - 1;
  const lengths = axes.map((axis, position) => {
    const own = real === "output" && position === last ? 2 * (z.size(axis) - 1) : z.size(axis);
    const length = (sizes?.[position] ?? -1) === -1 ? own : (sizes?.[position] ?? own);
    check(length >= 1, () => `cannot transform ${length} points along dimension ${axis} of ${S.show(x.sizes)}`);
    return length;
  });
  const along = (position: number): Value =>
    transform(resized(z, axes[position], lengths[position]), axes[position], inverse);
  if (real !== "output") z = along(last);
  if (real === "input") z = z.slice(axes[last], 0, (lengths[last] >> 1) + 1);
  for (const position of range(last)) z = along(position);
  if (real === "output") z = fromHalfSpectrum(z, axes[last], lengths[last], inverse);
  return z.mul(scaleOf(norm, inverse, S.hint(S.product(lengths))));
}

const spectral = { promotion: "float", autocast: "float32" } as const;
const norm = p.optional(norms);
const complex = p.optional(p.bool);

function layoutDoc({ inverse, real }: Kind): string {
  const pairs = "Complex numbers are a last axis of size 2.";
  if (real === "input") return pairs;
  return inverse
    ? `${pairs} For a real input with such an axis, pass \`complex: false\`.`
    : `${pairs} For an input with such an axis, \`complex\` must say whether it is one.`;
}

for (const [name, kind] of Object.entries(KINDS)) {
  // A real input needs no `complex`, which `Request` lets be absent.
  const closing = (kind.real === "input" ? { norm } : { norm, complex }) as { norm: typeof norm };
  defineOp({
    name: `fft.${name}`,
    doc: `${kind.doc}. ${layoutDoc(kind)}`,
    params: { input: p.tensor, n: p.optional(p.int), dim: p.withDefault(p.int, -1), ...closing },
    ...spectral,
    decompose: ({ input, n, dim, ...rest }) => {
      check(n === null || n >= 1, () => `cannot transform ${n} points`);
      return fourier(kind, input, { sizes: n === null ? null : [n], dims: [dim], ...rest });
    },
  });
  for (const [suffix, dim] of [
    ["2", p.withDefault(p.ints, [-2, -1])],
    ["n", p.optional(p.ints)],
  ] as const) {
    defineOp({
      name: `fft.${name}${suffix}`,
      doc: `${kind.doc}, over ${suffix === "2" ? "two" : "any"} dimensions. ${layoutDoc(kind)}`,
      params: { input: p.tensor, s: p.optional(p.ints), dim, ...closing },
      ...spectral,
      decompose: ({ input, s, dim, ...rest }) => fourier(kind, input, { sizes: s, dims: dim, ...rest }),
    });
  }
}

for (const [name, doc, half] of [
  ["fftshift", "Moves frequency zero to the middle.", S.floorDiv],
  ["ifftshift", "Undoes `fftshift`.", S.ceilDiv],
] as const) {
  defineOp({
    name: `fft.${name}`,
    doc: `${doc} For a complex tensor, name the dimensions.`,
    params: { input: p.tensor, dim: p.optional(p.ints) },
    decompose: ({ input, dim }) =>
      (dim && input.ndim > 0 ? wrapDims(dim, input.ndim) : range(input.ndim)).reduce(
        (x, axis) => rotate(x, axis, half(x.sizes[axis], 2)),
        input,
      ),
  });
}

for (const name of ["fftfreq", "rfftfreq"]) {
  defineOp({
    name: `fft.${name}`,
    doc: `The frequency of each bin of \`${name.replace("freq", "")}\`, for samples that are \`d\` apart.`,
    params: { n: p.int, d: p.withDefault(p.scalar, 1), ...p.factory },
    decompose: ({ n, d, dtype }) => {
      check(n >= 0, () => `n cannot be negative, but is ${n}`);
      const math = dtype === "float64" ? dtype : "float32";
      const bins = name === "rfftfreq" ? iota((n >> 1) + 1) : where(iota(n).lt((n + 1) >> 1), iota(n), iota(n).sub(n));
      return bins.div(d.to(math).mul(n)).to(dtype ?? math);
    },
  });
}

const framing = {
  input: p.tensor,
  n_fft: p.int,
  hop_length: p.optional(p.int),
  win_length: p.optional(p.int),
  window: p.optional(p.tensor),
  center: p.flag(true),
};

/** The hop, and the window centred in a frame. */
function frameOf({ input, n_fft, hop_length, win_length, window }: Arguments<typeof framing>): [number, Value] {
  const [hop, length] = [hop_length ?? n_fft >> 2, win_length ?? n_fft];
  check(hop > 0, () => `hop_length must be positive, but is ${hop}`);
  check(length > 0 && length <= n_fft, () => `win_length must lie in [1, ${n_fft}], but is ${length}`);
  const weights = window ?? full([length], 1, input.dtype);
  check(S.allEqual(weights.sizes, [length]), () => `window must have shape [${length}], not ${S.show(weights.sizes)}`);
  return [hop, pad(weights, 0, (n_fft - length) >> 1, (n_fft - length + 1) >> 1)];
}

defineOp({
  name: "stft",
  doc: "The spectra of overlapping frames, as [..., frequencies, frames, 2].",
  params: {
    ...framing,
    pad_mode: p.withDefault(p.choice("reflect", "constant", "replicate", "circular"), "reflect"),
    normalized: p.flag(false),
    onesided: p.optional(p.bool),
    return_complex: p.optional(p.bool),
  },
  promotion: "floatOnly",
  autocast: "float32",
  decompose: (args) => {
    const { input, n_fft, center, pad_mode, normalized, onesided } = args;
    check(input.ndim === 1 || input.ndim === 2, () => `expected 1 or 2 dimensions, not shape ${S.show(input.sizes)}`);
    const [[hop, weights], time, margin] = [frameOf(args), input.ndim - 1, n_fft >> 1];
    const signal = center
      ? padOperator({ input: input.unsqueeze(0), pad: [margin, margin], mode: pad_mode }).squeeze([0])
      : input;
    check(
      S.atMost(n_fft, signal.sizes[time]),
      () => `n_fft ${n_fft} is longer than the signal, ${S.show(signal.sizes)}`,
    );
    const spectra = transform(asComplex(slide(signal, time, n_fft, hop).mul(weights)), time + 1, false);
    const kept = onesided === false ? spectra : spectra.slice(time + 1, 0, margin + 1);
    return kept.transpose(time, time + 1).mul(normalized ? 1 / Math.sqrt(n_fft) : 1);
  },
});

defineOp({
  name: "istft",
  doc: "The real signal whose `stft` is `input`.",
  params: { ...framing, normalized: p.flag(false), onesided: p.optional(p.bool), length: p.optional(p.int) },
  promotion: "floatOnly",
  autocast: "float32",
  decompose: (args) => {
    const { input, n_fft, center, normalized, onesided, length } = args;
    const [[hop, weights], time, margin] = [frameOf(args), input.ndim - 3, center ? n_fft >> 1 : 0];
    const bins = (onesided ?? input.size(time) !== n_fft) ? (n_fft >> 1) + 1 : n_fft;
    check(
      (time === 0 || time === 1) && input.size(-1) === 2 && input.size(time) === bins && !input.isEmpty,
      () => `expected shape [${bins}, frames, 2], with or without a batch, but got ${S.show(input.sizes)}`,
    );
    const frames = fromHalfSpectrum(input.transpose(time, time + 1), time + 1, n_fft, true);
    const [count, scale] = [frames.size(time), normalized ? 1 / Math.sqrt(n_fft) : 1 / n_fft];
    const [total, samples] = [n_fft + hop * (count - 1), iota(count).mul(hop).unsqueeze(1).add(iota(n_fft))];
    const end = length === null ? total - margin : Math.min(margin + length, total);
    const overlapped = (x: Value): Value => {
      const batch = x.sizes.slice(0, -2);
      const summed = scatter(full([...batch, total], 0, x.dtype), [...range(batch.length), samples], x, "sum");
      return summed.slice(batch.length, margin, end - margin);
    };
    const envelope = overlapped(weights.square().expand([count, n_fft]));
    const signal = overlapped(frames.mul(weights).mul(scale)).div(requiring(envelope, envelope.gt(1e-11), "windowGap"));
    return resized(signal, time, length ?? signal.size(time));
  },
});
