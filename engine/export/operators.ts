/** Prints one operator call as a Python expression. */
import { isFloat } from "../core/dtype.ts";
import { operatorTable } from "../host/index.ts";
import { nameOfProgram } from "../ops/prims/index.ts";
import { Varying } from "./axes.ts";
import { cannotExport, Code, literal } from "./python.ts";
import { type Operation, Value, valuesIn } from "./trace.ts";

export interface Printer {
  /** Prints a value, or a number that follows a size or the mode. */
  leaf(leaf: unknown): string | undefined;
  /** The device that new tensors go on. */
  device(): string | undefined;
}

/** Whether the text binds as tightly as a name does. */
function isAtom(text: string): boolean {
  let [rest, before] = [text.replace(/"(\\.|[^"\\])*"/g, ""), ""];
  while (rest !== before) [before, rest] = [rest, rest.replace(/\([^()[\]]*\)|\[[^()[\]]*\]/g, "")];
  return !/[ -]/.test(rest);
}

const atom = (text: string): string => (isAtom(text) ? text : `(${text})`);

const INFIX: Readonly<Record<string, string>> = {
  add: "+",
  sub: "-",
  mul: "*",
  div: "/",
  true_divide: "/",
  matmul: "@",
  eq: "==",
  ne: "!=",
  lt: "<",
  le: "<=",
  gt: ">",
  ge: ">=",
};
/** Their last parameter may be spread. */
const SPREAD = new Set(["reshape", "permute", "expand", "repeat"]);
/** In PyTorch these have no keywords, or other ones. */
const POSITIONAL = new Set(["arange", "uniform_", "random_", "randint", "randint_like", "normal", "eye"]);

/** Functions that `model.py` defines, where it needs them. */
export const HELPERS: Readonly<Record<string, string>> = {
  propagate: `def propagate(
    rows: Tensor, columns: Tensor, values: Tensor | None, dense: Tensor, count: int, reduce: str
) -> Tensor:
    """Reduces values[k] * dense[columns[k]] into row rows[k]: a sparse matrix product."""
    terms = dense[columns] if values is None else dense[columns] * values.unsqueeze(1)
    index = rows.long().unsqueeze(1).expand_as(terms)
    zeros = dense.new_zeros(count, dense.shape[1])
    return zeros.scatter_reduce(0, index, terms, reduce, include_self=False)`,
  causal_attention: `def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, **options: float
) -> Tensor:
    """Attention that is causal and has a mask too, which PyTorch takes only as one."""
    future = query.new_ones(1, dtype=torch.bool).expand(query.shape[-2], key.shape[-2]).triu(1)
    hidden = False if attn_mask.dtype == torch.bool else float("-inf")
    mask = torch.where(future, hidden, attn_mask)
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, **options)`,
};

type Special = (
  args: Record<string, unknown>,
  print: (value: unknown) => string,
  operation: Operation,
) => string | undefined;

function subscript(input: unknown, dim: number, entry: string, print: (value: unknown) => string): string {
  const { length } = (input as Value).shape;
  const axis = dim < 0 ? dim + length : dim;
  const lead = axis === length - 1 && axis > 1 ? ["..."] : new Array<string>(axis).fill(":");
  return `${atom(print(input))}[${[...lead, entry].join(", ")}]`;
}

const indexed: Special = ({ input, indices }, print) =>
  `${atom(print(input))}[${(indices as unknown[]).map((index) => (index === null ? ":" : print(index))).join(", ")}]`;
const asFloat = (value: unknown): unknown => (Number.isInteger(value) ? new Code(`${String(value)}.0`) : value);

const SPECIALS: Readonly<Record<string, Special>> = {
  // PyTorch's sparse gradient knows its rows.
  _count_lookups: ({ result }, print) => print(result),
  type: ({ input, dtype }, print) => `${atom(print(input))}.to(torch.${String(dtype)})`,
  neg: ({ input }, print, { inplace }) => (inplace ? undefined : `-${atom(print(input))}`),
  select: ({ input, dim, index }, print) => subscript(input, dim as number, print(index), print),
  slice: ({ input, dim, start, end, step = 1 }, print) => {
    const [from, to] = [start, end].map((bound) => (bound === undefined ? "" : print(bound)));
    return subscript(input, dim as number, `${from}:${to}${step === 1 ? "" : `:${print(step)}`}`, print);
  },
  index: indexed,
  index_assign_: (args, print, operation) => `${indexed(args, print, operation)} = ${print(args.values)}`,
  copy_: ({ input, src }, print) => `${atom(print(input))}.${src instanceof Value ? "copy_" : "fill_"}(${print(src)})`,
  trunc_divide: ({ input, other }, print) => `torch.div(${print(input)}, ${print(other)}, rounding_mode="trunc")`,
  // Two whole numbers give float32 here, and would give int64 there.
  where: ({ condition, input, other }, print, { result }) =>
    input === undefined
      ? undefined
      : `torch.where(${[condition, ...[input, other].map(isFloat((result as Value).dtype) ? asFloat : (x) => x)].map(print).join(", ")})`,
  "nn.functional.scaled_dot_product_attention": ({ query, key, value, is_causal, ...rest }, print) =>
    is_causal && rest.attn_mask
      ? `causal_attention(${[...[query, key, value].map(print), ...Object.entries(rest).map(([name, arg]) => `${name}=${print(arg)}`)].join(", ")})`
      : undefined,
  sparse_positions: ({ positions }, print) => `${atom(print(positions))}.long()`,
  sparse_coo_mm: ({ rows, columns, values, dense, count, reduce }, print) =>
    `propagate(${[rows, columns, values, dense, count, reduce].map(print).join(", ")})`,
  sparse_csr_mm: ({ rows, columns, values, dense, reduce }, print, { result }) =>
    `propagate(${[rows, columns, values, dense, (result as Value).shape[0], reduce].map(print).join(", ")})`,
};

function describeInternal({ record: { name }, args }: Operation): string {
  return name === "_block_kernel" ? `the kernel ${nameOfProgram(args.program as number)}` : `the operator ${name}`;
}

/** The arguments in PyTorch's forms, in the order of the parameters. */
function convertArguments({ record, args, result }: Operation, printer: Printer): [name: string, value: unknown][] {
  const [made] = valuesIn(result);
  const isFactory = "device" in record.params && valuesIn(args).length === 0;
  return Object.entries(record.params).flatMap(([name, { kind, default: usual }]): [string, unknown][] => {
    const value = args[name];
    if (kind === "device") return isFactory && printer.device() ? [[name, new Code(printer.device() as string)]] : [];
    if (kind === "dtype" && value === undefined && isFactory) {
      const isWhole = Object.values(args)
        .flat()
        .every((each) => Number.isInteger(each) || each instanceof Varying);
      const usual = /^(arange|full)$/.test(record.name)
        ? isWhole
          ? "int64"
          : undefined
        : /^rand(int|perm)|_indices$/.test(record.name)
          ? "int64"
          : "float32";
      return made.dtype === usual ? [] : [[name, new Code(`torch.${made.dtype}`)]];
    }
    if (value === undefined || (kind === "bool" && value === usual && name !== "training")) return [];
    if (kind === "dtype" || name === "memory_format") return [[name, new Code(`torch.${value as string}`)]];
    const isSingle = (kind === "ints" || kind === "floats") && (value as unknown[]).length === 1 && name !== "dims";
    const given = isSingle ? (value as unknown[])[0] : value;
    return [[name, kind === "float" || kind === "floats" ? asFloat(given) : given]];
  });
}

export function printOperation(operation: Operation, printer: Printer): string {
  const { record, args, inplace, place } = operation;
  const print = (value: unknown): string => literal(value, printer.leaf);
  const special = Object.hasOwn(SPECIALS, record.name) ? SPECIALS[record.name](args, print, operation) : undefined;
  if (special) return special;
  if (record.only === "internal")
    throw cannotExport(`PyTorch has nothing like ${describeInternal(operation)}, which is called ${place}`);
  if (Object.hasOwn(INFIX, record.name) && !inplace && Object.keys(args).length === 2 && valuesIn(args).length > 0)
    return `${atom(print(args.input))} ${INFIX[record.name]} ${atom(print(args.other))}`;

  // Strides may differ there, and a reshape is a view wherever it can be.
  const name =
    (record.name === "view" ? "reshape" : record.name) + (inplace && !("inplace" in record.params) ? "_" : "");
  const given = convertArguments(operation, printer);
  const names = Object.keys(record.params);
  const isMethod =
    !name.includes(".") &&
    !record.self &&
    given[0]?.[1] instanceof Value &&
    operatorTable().methods.has(name) &&
    !("inplace" in args);
  const firstKeyword = given.findIndex(([key], at) => {
    const { optional, kind } = record.params[key];
    const needsName = optional && !(POSITIONAL.has(name) && !["dtype", "device"].includes(kind));
    return key !== names[at] || (needsName && !(kind === "tensor" && name.startsWith("nn.") && key !== "attn_mask"));
  });
  const printed = given.map(([key, value], at) => {
    if (firstKeyword >= 0 && at >= firstKeyword) return `${key}=${print(value)}`;
    return SPREAD.has(name) && Array.isArray(value) && value.length > 0 ? value.map(print).join(", ") : print(value);
  });
  if (isMethod) return `${atom(printed[0])}.${name}(${printed.slice(1).join(", ")})`;
  return `${name.startsWith("nn.functional.") ? name.replace("nn.functional", "F") : `torch.${name}`}(${printed.join(", ")})`;
}
