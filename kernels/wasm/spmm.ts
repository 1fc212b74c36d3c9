import { type Arguments, ENTRY } from "../../engine/backend/codegen/wasm/abi.ts";
import { binary, choose, combine, identityOf } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import { type FunctionBuilder, integers } from "../../engine/backend/codegen/wasm/builder.ts";
import { loadCompact, loadElement, storeContiguous, storeElement } from "../../engine/backend/codegen/wasm/elements.ts";
import {
  access,
  add,
  minimum,
  divide,
  divideUp,
  type Expr,
  type Int,
  multiply,
  op,
  select,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import {
  assign,
  constantValue,
  LANES,
  type Value,
  valueOf,
  variableOf,
} from "../../engine/backend/codegen/wasm/value.ts";
import { ELEMENT_BYTES } from "../../engine/core/dtype.ts";
import { range } from "../../engine/core/layout.ts";
import { type KernelOfKind, type Operand, resolveExtent, SPMM_CHUNK } from "../../engine/ir/kernel.ts";
import { SCALAR_TYPES } from "../../engine/ir/loop.ts";
import { divideWork, type Planner } from "./template.ts";

/** How many vectors of features stay in registers while a row's entries go by, from the widest block down. */
const BLOCKS = [8, 4, 1];
const LINE_BYTES = 64;
/** The dense rows of this many entries are brought into the cache at once, if the matrix is too large to stay there. */
const FETCHED_ENTRIES = 48;
const CACHED_BYTES = 2 ** 21;
/** Past this, the processor's own prefetcher follows a row. */
const MAX_LINES = 16;

interface Fetching {
  /** How many cache lines of each dense row to fetch ahead. */
  readonly lines: number;
  /** A variable: the entry up to which that has been done. */
  readonly fetched: Expr;
}

const maximum = (x: Int, y: Int): Expr => select(op("i32.lt_s", x, y), y, x);

function buildRow(
  f: FunctionBuilder,
  args: Arguments,
  kernel: KernelOfKind<"spmm">,
  row: Expr,
  { lines, fetched }: Fetching,
): void {
  const { combiner, dense, partials, output } = kernel;
  const { dtype } = args.buffer(dense.buffer);
  const [type, bytes] = [SCALAR_TYPES[dtype], ELEMENT_BYTES[dtype]];
  const addressOf = ({ buffer, offset, strides }: Operand, ...coordinates: Int[]): Int => {
    const { address, dtype: own } = args.buffer(buffer);
    const terms = coordinates.map((coordinate, axis) => multiply(coordinate, args.size(strides[axis])));
    return f.let(add(address, multiply(terms.reduce(add, args.size(offset)), ELEMENT_BYTES[own])));
  };
  const element = (operand: Operand, ...coordinates: Int[]): Value =>
    loadElement(f, args.buffer(operand.buffer).dtype, { base: addressOf(operand, ...coordinates), offset: 0 });

  const [start, end] = [kernel.starts, kernel.ends].map((operand) => element(operand, row).parts[0]);
  const firstChunk = partials ? f.let(divideUp(start, SPMM_CHUNK)) : 0;
  const lastChunk = partials ? f.let(divide(end, SPMM_CHUNK)) : 0;
  const skipped = partials
    ? f.let(select(op("i32.lt_s", firstChunk, lastChunk), multiply(subtract(lastChunk, firstChunk), SPMM_CHUNK), 0))
    : 0;
  const hasEntries = valueOf(f, "bool", op("i32.lt_s", start, end));

  if (lines > 0 && args.size(dense.strides[1]) === 1) {
    // WebAssembly cannot prefetch, but loads whose results nothing waits for are in flight together.
    f.if(op("i32.and", hasEntries.parts[0], op("i32.lt_s", fetched, end)), () => {
      const from = f.let(maximum(fetched, start));
      const reach = f.let(maximum(minimum(f.let(subtract(end, from)), 2 * SPMM_CHUNK), FETCHED_ENTRIES));
      f.set(fetched, minimum(f.let(add(from, reach)), args.size(kernel.columns.sizes[0])));
      f.for(from, fetched, 1, (entry) => {
        const base = addressOf(dense, element(kernel.columns, entry).parts[0], 0);
        for (const line of range(lines)) f.let(access("i32.load", base, line * LINE_BYTES));
      });
    });
  }

  /** With no vectors, it does one feature. */
  const reduceBlock = (feature: Expr, vectors: number): void => {
    const totals = range(vectors || 1).map(() => variableOf(f, identityOf(combiner, type), vectors > 0));
    const gatherIn = (base: Int, factor?: Value): void =>
      totals.forEach((total, position) => {
        const address = { base, offset: position * LANES * bytes };
        const x = vectors > 0 ? loadCompact(f, dtype, address, 1) : loadElement(f, dtype, address);
        assign(f, total, combine(f, combiner, total, factor ? binary(f, "mul", factor, x) : x));
      });
    f.for(start, subtract(end, skipped), 1, (count) => {
      const isPastHead = op("i32.ge_s", count, multiply(firstChunk, SPMM_CHUNK));
      const entry = partials ? f.let(add(count, select(isPastHead, skipped, 0))) : count;
      const factor = { ...element(kernel.values, entry), home: f.current };
      gatherIn(addressOf(dense, element(kernel.columns, entry).parts[0], feature), factor);
    });
    if (partials) f.for(firstChunk, lastChunk, 1, (chunk) => gatherIn(addressOf(partials, chunk, feature)));
    const base = addressOf(output, row, feature);
    totals.forEach((total, position) => {
      const result = combiner === "sum" ? total : choose(f, hasEntries, total, constantValue(type, 0));
      (vectors > 0 ? storeContiguous : storeElement)(f, dtype, { base, offset: position * LANES * bytes }, result);
    });
  };

  const isCompact = [dense, partials ?? dense, output].every(({ strides }) => args.size(strides[1]) === 1);
  const [feature, width] = [f.variable(0), args.size(output.sizes[1])];
  for (const vectors of [...(isCompact ? BLOCKS : []), 0]) {
    const step = vectors * LANES || 1;
    f.while(op("i32.le_s", add(feature, step), width), () => {
      reduceBlock(feature, vectors);
      f.increase(feature, step);
    });
  }
}

export function spmmPlanner(kernel: KernelOfKind<"spmm">): Planner {
  return (sizes) => {
    const [rows, width, entries] = [...kernel.output.sizes, ...kernel.columns.sizes].map((size) =>
      resolveExtent(size, sizes),
    );
    const rowBytes = width * ELEMENT_BYTES[kernel.buffers[kernel.dense.buffer].dtype];
    const isLarge = rowBytes * resolveExtent(kernel.dense.sizes[0], sizes) > CACHED_BYTES;
    const lines = isLarge ? Math.min(Math.ceil(rowBytes / LINE_BYTES), MAX_LINES) : 0;
    return {
      dispatches: [
        {
          ...divideWork(rows, width * (1 + entries / rows)),
          title: "spmm",
          variant: String(lines),
          scratchBytes: 0,
          build: (target) =>
            target.module.export(ENTRY, integers(3), (f, begin, end) => {
              const [args, fetched] = [target.argumentsOf(f), f.variable(0)];
              f.for(begin, end, 1, (row) => buildRow(f, args, kernel, row, { lines, fetched }));
            }),
        },
      ],
    };
  };
}
