/** `torch._higher_order_ops`. */
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { columnOf, leavesOf } from "../../core/tree.ts";
import { cat, stack } from "../tensor/generated/torch.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import { FormulaTrace, withFormula } from "./formula-trace.ts";
import { mapTensors, tensorLeaves, withLeaves } from "./transform.ts";

const scan = operator<(...args: unknown[]) => Tensor[]>("_associative_scan");

export interface ScanOptions {
  dim?: number;
  reverse?: boolean;
  /** "pointwise" makes one kernel of the function. "generic" takes any function, and calls it for each step. */
  combine_mode?: "pointwise" | "generic";
}

/** Combines each slice of `xs` along `dim` with all before it. `xs` is a tensor, or a nest of tensors of one shape. */
export function associative_scan<T>(
  combine_fn: (earlier: T, later: T) => T,
  xs: T,
  dim: number | ScanOptions,
  options?: ScanOptions,
): T;
export function associative_scan(
  combine_fn: (earlier: unknown, later: unknown) => unknown,
  xs: unknown,
  ...rest: unknown[]
): unknown {
  const name = "associative_scan";
  const {
    dim,
    reverse = false,
    combine_mode = "pointwise",
  } = keywords<ScanOptions>(name, ["dim", "reverse", "combine_mode"], rest);
  const leaves = tensorLeaves(name, "xs", xs);
  check(
    typeof combine_fn === "function" && leaves.length > 0 && dim !== undefined,
    `${name} takes a function, tensors and a dim`,
  );
  const combine = (...both: Tensor[]): Tensor[] => {
    const results = leavesOf(combine_fn(withLeaves(xs, both), withLeaves(xs, both.slice(leaves.length))));
    check(results.length === leaves.length, `${name}: combine_fn must return as many tensors as xs has`);
    return results as Tensor[];
  };
  if (combine_mode === "generic") {
    const slices = leaves.map((leaf) => (reverse ? leaf.unbind(dim).reverse() : leaf.unbind(dim)));
    const totals: Tensor[][] = [];
    for (const step of slices[0].keys()) {
      const own = columnOf(slices, step);
      totals.push(step === 0 ? own : combine(...totals[step - 1], ...own));
    }
    if (reverse) totals.reverse();
    return mapTensors(xs, (_, leaf) => stack(columnOf(totals, leaf), dim));
  }
  if (leaves.some((leaf) => leaf.is_complex())) {
    // A kernel holds only real numbers. Each round doubles how far back every slice has been combined.
    const [length, turn] = [leaves[0].size(dim), (leaf: Tensor): Tensor => (reverse ? leaf.flip(dim) : leaf)];
    let totals = leaves.map(turn);
    for (let reach = 1; reach < length; reach *= 2) {
      const rest = combine(
        ...[0, reach].flatMap((start) => totals.map((total) => total.narrow(dim, start, length - reach))),
      );
      totals = totals.map((total, leaf) => cat([total.narrow(dim, 0, reach), rest[leaf]], dim));
    }
    return withLeaves(xs, totals.map(turn));
  }
  const trace = new FormulaTrace(
    "combine_fn",
    [...leaves, ...leaves].map(({ dtype }) => dtype),
    leaves[0].storage.device,
  );
  return withFormula(trace, combine, ({ formula, tensors, numbers }) =>
    withLeaves(xs, scan(leaves, dim, reverse, formula, tensors, numbers)),
  );
}
