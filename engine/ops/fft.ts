/** `torch.fft`, and the short-time transforms. */
import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range, wrapDims } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { requiring, full, iota, pad, scatter, type Value, where } from "./prims/index.ts";
import { type ComplexArguments, defineComplexOp, defineRule } from "./complex/define.ts";
import { commonPartType, Complex, converted, type Numeric, realPart } from "./complex/number.ts";
import { partwise } from "./complex/structure.ts";
import { defineOp } from "./define.ts";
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
}

/** As `fourier.ts` takes it: in floats, with a last axis of size 2. */
const pairsOf = (x: Numeric): Value => (x instanceof Complex ? x.pairs : asComplex(x.to(commonPartType([x]))));

function fourier({ inverse, real }: Kind, x: Numeric, { sizes, dims, norm }: Request): Numeric {
  check(real !== "input" || !(x instanceof Complex), "expected a real tensor, but got a complex one");
  check(x.sizes.length > 0, "cannot be applied to a 0-dim tensor");
  let z = pairsOf(x);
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
  z = z.mul(scaleOf(norm, inverse, S.hint(S.product(lengths))));
  return real === "output" ? z : Complex.ofPairs(z);
}

const norm = p.optional(norms);

for (const [name, kind] of Object.entries(KINDS)) {
  defineComplexOp(
    {
      name: `fft.${name}`,
      doc: `${kind.doc}.`,
      params: { input: p.tensor, n: p.optional(p.int), dim: p.withDefault(p.int, -1), norm },
    },
    ({ input, n, dim, norm }) => {
      check(n === null || n >= 1, () => `cannot transform ${n} points`);
      return fourier(kind, input, { sizes: n === null ? null : [n], dims: [dim], norm });
    },
  );
  for (const [suffix, dim] of [
    ["2", p.withDefault(p.ints, [-2, -1])],
    ["n", p.optional(p.ints)],
  ] as const) {
    defineComplexOp(
      {
        name: `fft.${name}${suffix}`,
        doc: `${kind.doc}, over ${suffix === "2" ? "two" : "any"} dimensions.`,
        params: { input: p.tensor, s: p.optional(p.ints), dim, norm },
      },
      ({ input, s, dim, norm }) => fourier(kind, input, { sizes: s, dims: dim, norm }),
    );
  }
}

for (const [name, doc, half] of [
  ["fftshift", "Moves frequency zero to the middle.", S.floorDiv],
  ["ifftshift", "Undoes `fftshift`.", S.ceilDiv],
] as const) {
  defineOp({
    name: `fft.${name}`,
    doc,
    params: { input: p.tensor, dim: p.optional(p.ints) },
    decompose: ({ input, dim }) =>
      (dim && input.ndim > 0 ? wrapDims(dim, input.ndim) : range(input.ndim)).reduce(
        (x, axis) => rotate(x, axis, half(x.sizes[axis], 2)),
        input,
      ),
  });
  defineRule(`fft.${name}`, partwise);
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
function frameOf({
  input,
  n_fft,
  hop_length,
  win_length,
  window,
}: ComplexArguments<typeof framing>): [number, Numeric] {
  const [hop, length] = [hop_length ?? n_fft >> 2, win_length ?? n_fft];
  check(hop > 0, () => `hop_length must be positive, but is ${hop}`);
  check(length > 0 && length <= n_fft, () => `win_length must lie in [1, ${n_fft}], but is ${length}`);
  const dtype = commonPartType(window ? [input, window] : [input]);
  const weights = window ? converted(window, dtype) : full([length], 1, dtype);
  check(S.allEqual(weights.sizes, [length]), () => `window must have shape [${length}], not ${S.show(weights.sizes)}`);
  return [hop, eachPart(weights, (part) => pad(part, 0, (n_fft - length) >> 1, (n_fft - length + 1) >> 1))];
}

const eachPart = (x: Numeric, change: (part: Value) => Value): Numeric =>
  x instanceof Complex ? x.map(change) : change(x);
const weighted = (x: Numeric, weights: Numeric): Numeric =>
  x instanceof Complex ? x.mul(weights) : weights instanceof Complex ? weights.mul(x) : x.mul(weights);

defineComplexOp(
  {
    name: "stft",
    doc: "The spectra of overlapping frames, as [..., frequencies, frames].",
    params: {
      ...framing,
      pad_mode: p.withDefault(p.choice("reflect", "constant", "replicate", "circular"), "reflect"),
      normalized: p.flag(false),
      onesided: p.optional(p.bool),
      return_complex: p.optional(p.bool),
    },
  },
  (args) => {
    const { input, window, n_fft, center, pad_mode, normalized, onesided, return_complex } = args;
    const { ndim, sizes, dtype } = realPart(input);
    const isReal = !(input instanceof Complex || window instanceof Complex);
    check(isFloat(dtype), () => `expected a floating point tensor, but got ${dtype}`);
    check(ndim === 1 || ndim === 2, () => `expected 1 or 2 dimensions, not shape ${S.show(sizes)}`);
    check(return_complex !== null || !isReal, "pass { return_complex: true }, or false for a last axis of size 2");
    check(isReal || !onesided, "the spectrum of a complex signal cannot be onesided");
    const [[hop, weights], time, margin] = [frameOf(args), ndim - 1, n_fft >> 1];
    const frames = eachPart(input, (part) => {
      const signal = center
        ? padOperator({ input: part.unsqueeze(0), pad: [margin, margin], mode: pad_mode }).squeeze([0])
        : part;
      check(
        S.atMost(n_fft, signal.sizes[time]),
        () => `n_fft ${n_fft} is longer than the signal, ${S.show(signal.sizes)}`,
      );
      return slide(signal, time, n_fft, hop);
    });
    const spectra = transform(pairsOf(weighted(frames, weights)), time + 1, false);
    const kept = (onesided ?? isReal) ? spectra.slice(time + 1, 0, margin + 1) : spectra;
    const result = kept.transpose(time, time + 1).mul(normalized ? 1 / Math.sqrt(n_fft) : 1);
    return return_complex === false ? result : Complex.ofPairs(result);
  },
);

defineComplexOp(
  {
    name: "istft",
    doc: "The signal whose `stft` is `input`.",
    params: {
      ...framing,
      normalized: p.flag(false),
      onesided: p.optional(p.bool),
      length: p.optional(p.int),
      return_complex: p.flag(false),
    },
  },
  (args) => {
    const { input, n_fft, center, normalized, onesided, length, return_complex } = args;
    check(input instanceof Complex, "expected a complex tensor: for a last axis of size 2, use view_as_complex");
    const [[hop, weights], time, margin] = [frameOf(args), input.re.ndim - 2, center ? n_fft >> 1 : 0];
    const isHalf = onesided ?? input.re.size(time) !== n_fft;
    const bins = isHalf ? (n_fft >> 1) + 1 : n_fft;
    check(
      (time === 0 || time === 1) && input.re.size(time) === bins && !input.re.isEmpty,
      () => `expected shape [${bins}, frames], with or without a batch, but got ${S.show(input.sizes)}`,
    );
    check(
      return_complex ? !isHalf : !(weights instanceof Complex),
      "a complex signal or window needs return_complex and a full spectrum",
    );
    const spectra = input.pairs.transpose(time, time + 1);
    const frames = return_complex
      ? Complex.ofPairs(transform(spectra, time + 1, true))
      : fromHalfSpectrum(spectra, time + 1, n_fft, true);
    const [count, scale] = [spectra.size(time), normalized ? 1 / Math.sqrt(n_fft) : 1 / n_fft];
    const [total, samples] = [n_fft + hop * (count - 1), iota(count).mul(hop).unsqueeze(1).add(iota(n_fft))];
    const end = length === null ? total - margin : Math.min(margin + length, total);
    const overlapped = (x: Value): Value => {
      const batch = x.sizes.slice(0, -2);
      const summed = scatter(full([...batch, total], 0, x.dtype), [...range(batch.length), samples], x, "sum");
      return summed.slice(batch.length, margin, end - margin);
    };
    const envelope = eachPart(weighted(weights, weights), (part) => overlapped(part.expand([count, n_fft])));
    const isCovered = envelope.abs().gt(1e-11);
    const divisor = eachPart(envelope, (part) => requiring(part, isCovered, "windowGap"));
    const sum = eachPart(weighted(frames, weights), (part) => overlapped(part.mul(scale)));
    const signal = sum instanceof Complex ? sum.div(divisor) : sum.div(divisor as Value);
    return eachPart(signal, (part) => resized(part, time, length ?? part.size(time)));
  },
);
