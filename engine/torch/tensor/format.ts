/** Prints tensors as PyTorch does. */
import { isLate } from "../../backend/runtime/late.ts";
import { complexType, defaultFloat, type DType, isComplex, isFloat, partType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { decodeElements, type HostArray } from "../../core/host-array.ts";
import { range } from "../../core/layout.ts";
import { keywords } from "../../core/signature.ts";
import {
  asReal,
  gradientEdge,
  isLeaf,
  readNow,
  realize,
  release,
  requiresGrad,
  type Tensor,
  tracedState,
} from "../../host/index.ts";
import { withModes } from "./blocks.ts";
import { compositeOf } from "./composite.ts";
import { readElements } from "./reads.ts";
import { temporaries } from "./scope.ts";

export interface PrintOptions {
  precision: number;
  /** A tensor with more elements is summarised. */
  threshold: number;
  edgeitems: number;
  linewidth: number;
  sci_mode: boolean | null;
}

const DEFAULT: PrintOptions = { precision: 4, threshold: 1000, edgeitems: 3, linewidth: 80, sci_mode: null };
const PROFILES = {
  default: DEFAULT,
  short: { ...DEFAULT, precision: 2, edgeitems: 2 },
  full: { ...DEFAULT, threshold: Infinity },
};
const options = { ...DEFAULT };

type PrintChange = Partial<PrintOptions> & { profile?: keyof typeof PROFILES };

export function set_printoptions(precision?: number | PrintChange, ...rest: (number | null | PrintChange)[]): void {
  const names = ["precision", "threshold", "edgeitems", "linewidth", "profile", "sci_mode"] as const;
  const change = keywords<PrintChange>("set_printoptions", names, [precision, ...rest]);
  const { profile, sci_mode = null, ...counts } = change;
  check(!profile || Object.hasOwn(PROFILES, profile), 'set_printoptions: profile must be "default", "short" or "full"');
  const given = Object.entries(counts).filter(([, value]) => value !== undefined);
  for (const [name, value] of given)
    check(value >= Number(name === "edgeitems"), () => `set_printoptions: ${name} cannot be ${value}`);
  Object.assign(options, profile && PROFILES[profile], Object.fromEntries(given), { sci_mode });
}

function floatPrinter(values: readonly number[]): (value: number) => string {
  const magnitudes = values.filter((value) => Number.isFinite(value) && value !== 0).map(Math.abs);
  const least = magnitudes.reduce((a, b) => Math.min(a, b), Infinity);
  const most = magnitudes.reduce((a, b) => Math.max(a, b), 0);
  const areWhole = magnitudes.every(Number.isInteger);
  const isScientific =
    options.sci_mode ?? (magnitudes.length > 0 && (most / least > 1000 || most > 1e8 || least < 1e-4));
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
    const [sign, magnitude] = [value < 0 || Object.is(value, -0) ? "-" : "", Math.abs(value)];
    if (isScientific) return sign + magnitude.toExponential(options.precision).replace(/e([+-])(\d)$/, "e$10$2");
    return sign + (areWhole ? `${magnitude.toFixed(0)}.` : magnitude.toFixed(options.precision));
  };
}

function printElements(elements: HostArray, dtype: DType): { texts: string[]; width: number } {
  if (isComplex(dtype)) {
    const parts = [0, 1].map((part) => (elements as Float64Array).filter((_, at) => at % 2 === part));
    const [real, imaginary] = parts.map((part) => printElements(part, partType(dtype)));
    const texts = imaginary.texts.map((text, at) => `${real.texts[at]}${text.trim().replace(/^(?!-)/, "+")}j`);
    return { texts, width: real.width + imaginary.width + 1 };
  }
  const values = Array.from<number | bigint>(decodeElements(elements, dtype));
  const print = isFloat(dtype)
    ? floatPrinter(values as number[])
    : (value: number) => (dtype === "bool" ? (value ? "True" : "False") : String(value));
  const texts = (values as number[]).map(print);
  const counts = (index: number): boolean => !isFloat(dtype) || (Number.isFinite(values[index]) && values[index] !== 0);
  const width = texts.reduce((widest, text, index) => (counts(index) ? Math.max(widest, text.length) : widest), 1);
  return { texts: texts.map((text) => text.padStart(width)), width };
}

const PREFIX = "tensor(";

/** `shape` is that of the elements that were read; `cut` marks the dimensions whose middle is left out. */
function printNested(elements: HostArray, dtype: DType, shape: readonly number[], cut: readonly boolean[]): string {
  const { texts, width } = printElements(elements, dtype);
  let next = 0;
  const print = (depth: number): string => {
    if (depth === shape.length) return texts[next++];
    const indent = PREFIX.length + depth;
    const isRow = depth === shape.length - 1;
    const parts = range(shape[depth]).map(() => print(depth + 1));
    if (cut[depth]) parts.splice(options.edgeitems, 0, isRow ? " ..." : "...");
    const perLine = isRow ? Math.max(Math.floor((options.linewidth - indent) / (width + 2)), 1) : 1;
    const lines = range(Math.ceil(parts.length / perLine)).map((line) =>
      parts.slice(line * perLine, (line + 1) * perLine).join(", "),
    );
    return `[${lines.join(`,${"\n".repeat(Math.max(shape.length - depth - 1, 1))}${" ".repeat(indent + 1)}`)}]`;
  };
  return print(0);
}

function suffixesOf(tensor: Tensor): string[] {
  const { dtype, device, ndim, shape } = tensor;
  const isEmpty = tensor.geometry.numel === 0;
  const isImplied =
    dtype === defaultFloat() ||
    (!isEmpty && (dtype === "int64" || dtype === "bool" || dtype === complexType(defaultFloat())));
  const real = asReal(tensor);
  const history = !isLeaf(real)
    ? `grad_fn=<${gradientEdge(real)?.node.name()}>`
    : requiresGrad(real) && "requires_grad=True";
  return [
    device !== "cpu" && `device='${device}'`,
    (device === "meta" || (isEmpty && ndim !== 1)) && `size=(${shape.join(", ")}${ndim === 1 ? "," : ""})`,
    !isImplied && `dtype=torch.${dtype}`,
    history,
  ].filter((suffix) => suffix !== false);
}

function withSuffixes(body: string, suffixes: readonly string[]): string {
  let text = PREFIX + body;
  let column = text.length - text.lastIndexOf("\n") + 1;
  for (const suffix of suffixes) {
    const wraps = column + suffix.length + 2 > options.linewidth;
    text += wraps ? `,\n${" ".repeat(PREFIX.length)}${suffix}` : `, ${suffix}`;
    column = wraps ? PREFIX.length + suffix.length : column + suffix.length + 2;
  }
  return `${text})`;
}

/** Only the edges of a large tensor are read. A front end with other names gives its own suffixes. */
export function formatWith<T>(
  tensor: Tensor,
  read: (shown: Tensor, finish: (elements: HostArray) => string) => T,
  given?: readonly string[],
): T {
  const plain = tensor.storage.provider?.plain?.(tensor, "a tensor was printed");
  // The transform has a handle too.
  if (plain) return (release(plain), formatWith(plain, read, given));
  if (!asReal(tensor).storage.provider?.plain) realize(asReal(tensor), "a tensor was printed");
  const { dtype, geometry } = tensor;
  const [suffixes, { edgeitems }] = [given ?? suffixesOf(tensor), options];
  const cut = geometry.sizes.map((size) => geometry.numel > options.threshold && size > 2 * edgeitems);
  const edgesOf = (whole: Tensor, isCut: boolean, dim: number): Tensor => {
    const ends = isCut && whole.unfold(dim, edgeitems, geometry.sizes[dim] - edgeitems).movedim(-1, dim + 1);
    return ends ? ends.flatten(dim, dim + 1) : whole;
  };
  const shown = withModes({ grad: false, capture: undefined }, () => temporaries(() => cut.reduce(edgesOf, tensor)));
  const { shape } = shown;
  const result = read(shown, (elements) =>
    withSuffixes(geometry.numel === 0 ? "[]" : printNested(elements, dtype, shape, cut), suffixes),
  );
  if (shown !== tensor) shown.dispose();
  return result;
}

/** The values that the tensor has at the time of the call. */
export const formatTensor = (tensor: Tensor): Promise<string> =>
  compositeOf(tensor) || tracedState(asReal(tensor))?.isExample || tensor.device === "meta"
    ? Promise.resolve(tensor.toString())
    : formatWith(tensor, (shown, finish) => readElements(shown, "a tensor was printed", finish));

/** The same on the CPU. A GPU's values cannot be had without waiting, so only its shape is shown. */
export function formatTensorNow(tensor: Tensor): string {
  const facts = [`size=(${tensor.shape.join(", ")})`, `device='${tensor.device}'`, `dtype=torch.${tensor.dtype}`];
  const summary = (note: string): string => withSuffixes(`<${note}>`, facts);
  if (tensor.disposed) return summary("disposed");
  if (tracedState(asReal(tensor))?.isExample) return summary("one example of a batch");
  if (tensor.device === "meta") return withSuffixes("...", suffixesOf(tensor));
  if (isLate(asReal(tensor).storage.buffer) || !tensor.storage.device.backend.runtime.downloadNow)
    return summary("await t.cpu() for the values");
  return formatWith(tensor, (shown, finish) => finish(readNow(asReal(shown), "a tensor was printed") as HostArray));
}
