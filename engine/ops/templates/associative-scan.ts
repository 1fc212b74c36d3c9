/** A scan with a traced function. Its kernel has a thread follow each column, and long columns are cut into pieces. */
import * as tl from "../../backend/lang/index.ts";
import { isFloat, mathType, promoteTypes } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { wrapDim } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { SCALAR_TYPES } from "../../ir/loop.ts";
import { callContext } from "../context.ts";
import { defineOp } from "../define.ts";
import * as p from "../parameters.ts";
import { bindAll, cat, definePrimitive, full, type Value } from "../prims/index.ts";
import { derivativeOf } from "./derivative.ts";
import { apply, formulas, numbersFor, sinksOf } from "./formula.ts";
import { asFinal, blank, launchTemplate } from "./launch.ts";

const THREADS = 64;
const COLUMNS = 64;
/** Below this length, or with more columns, a GPU gains less from pieces than their further passes cost. */
const LEAST_CUT_LENGTH = 256;
const MOST_CUT_COLUMNS = 8192;

/** The scanned tensors come first, and then what the function has captured. */
interface Scan {
  readonly formula: number;
  readonly count: number;
  readonly axis: number;
}

/** As [outer, length, inner]. */
const foldedShape = ({ shape }: Value, { axis }: Pick<Scan, "axis">): number[] =>
  [shape.slice(0, axis), [shape[axis]], shape.slice(axis + 1)].map((part) => part.reduce((a, b) => a * b, 1));

function partsOf(inputs: readonly Value[], { formula, count }: Scan): Record<"x" | "captured" | "scalars", Value[]> {
  const end = count + formulas[formula].captured.length;
  return { x: inputs.slice(0, count), captured: inputs.slice(count, end), scalars: inputs.slice(end) };
}

/** A program's columns, and the way to their elements at one step. */
function columnsOf([outer, length, inner]: readonly number[]): { mask: tl.Block; at(step: tl.BlockLike): tl.Block } {
  const columns = tl.program_id(0).mul(COLUMNS).add(tl.arange(0, COLUMNS));
  const starts = columns
    .div(inner)
    .mul(length * inner)
    .add(columns.rem(inner));
  return { mask: columns.lt(outer * inner), at: (step) => starts.add(tl.full([], step, "int32").mul(inner)) };
}

const gridOf = ([outer, , inner]: readonly number[]): number[] => [Math.ceil((outer * inner) / COLUMNS)];

const scanPrimitive = definePrimitive<Scan>({
  name: "associative_scan",
  infer: (inputs, { count }) => inputs.slice(0, count),
  decompose(inputs, scan) {
    const { x, captured, scalars } = partsOf(inputs, scan);
    const shape = foldedShape(x[0], scan);
    return launchTemplate({
      name: "associative_scan",
      key: [scan, shape],
      tensors: { x, captured, y: x.map(({ sizes, dtype }) => blank(sizes, dtype)) },
      scalars: { scalars },
      grid: gridOf(shape),
      threads: THREADS,
      body(pointers, given) {
        const { mask, at } = columnsOf(shape);
        const read = (step: tl.BlockLike): tl.Block[] =>
          pointers.x.map((each) => tl.load(each.add(at(step)), { mask }));
        const totals = read(0).map(tl.variable);
        const write = (step: tl.BlockLike): void =>
          pointers.y.forEach((each, leaf) => tl.store(each.add(at(step)), totals[leaf], { mask }));
        write(0);
        for (const step of tl.range(1, shape[1])) {
          const args = [...totals.map((total) => total.get()), ...read(step)];
          const results = apply(formulas[scan.formula], args, { captured: pointers.captured, ...given }, mask);
          totals.forEach((total, leaf) => total.set(results[leaf].to(x[leaf].dtype)));
          write(step);
        }
      },
    }).y;
  },
  vjp({ inputs, attrs: scan, outputs, grads, needs }) {
    const { x, captured, scalars } = partsOf(
      inputs.map((input) => input.detach()),
      scan,
    );
    const [shape, { sizes }, rows] = [foldedShape(x[0], scan), x[0], x[0].size(0)];
    const [floats, elements] = [[...x.keys()].filter((leaf) => isFloat(x[leaf].dtype)), shape[0] * shape[1] * shape[2]];
    const math = mathType(floats.map((leaf) => x[leaf].dtype).reduce(promoteTypes));
    const wanted = captured.map(({ dtype }, at) => needs[scan.count + at] && isFloat(dtype));
    // A GPU has few bindings, so the gradients of all leaves share a tensor.
    const stacked = cat(
      floats.map((leaf) => grads[leaf]?.to(math) ?? full(sizes, 0, math)),
      0,
    );
    const { sinks, count, split } = sinksOf(captured, wanted, captured.length);
    const { result, sink } = launchTemplate({
      name: "associative_scan_backward",
      key: [scan, shape, wanted],
      tensors: {
        x,
        y: outputs.map((output) => output.detach()),
        grad: [stacked.detach()],
        captured,
        sink: count > 0 ? [full([count], 0, math)] : [],
        result: [blank(stacked.sizes, math)],
      },
      scalars: { scalars },
      grid: gridOf(shape),
      threads: THREADS,
      body(pointers, given) {
        const { mask, at } = columnsOf(shape);
        const read = (from: readonly tl.Pointer[], step: tl.BlockLike): tl.Block[] =>
          from.map((each) => tl.load(each.add(at(step)), { mask }));
        const [incoming, outgoing] = [pointers.grad, pointers.result].map(([all]) =>
          floats.map((_, place) => all.add(place * elements)),
        );
        const carried = floats.map(() => tl.variable(tl.zeros([COLUMNS], math)));
        const arriving = (step: tl.BlockLike): tl.Block[] =>
          read(incoming, step).map((grad, place) => grad.add(carried[place]));
        for (const step of tl.range(shape[1] - 1, 0, -1)) {
          const args = [...read(pointers.y, step.sub(1)), ...read(pointers.x, step)];
          const derivative = derivativeOf(
            { ...formulas[scan.formula], results: floats.map((leaf) => formulas[scan.formula].results[leaf]) },
            { type: SCALAR_TYPES[math], firstGradient: args.length, wanted: [...args.keys()], sinks },
          );
          const around = { captured: [...pointers.captured, ...pointers.sink], ...given };
          const found = apply(derivative, [...args, ...arriving(step)], around, mask);
          floats.forEach((leaf, place) => {
            tl.store(outgoing[place].add(at(step)), found[scan.count + leaf], { mask });
            carried[place].set(found[leaf]);
          });
        }
        arriving(0).forEach((grad, place) => tl.store(outgoing[place].add(at(0)), grad, { mask }));
      },
    });
    const own = [...floats.map((_, place) => result[0].slice(0, place * rows, rows)), ...split(sink[0])];
    const finals = asFinal("associative_scan", own, [stacked, ...inputs.filter((_, at) => needs[at])]);
    return inputs.map((_, at) => (floats.includes(at) || wanted[at - scan.count] ? (finals.shift() as Value) : null));
  },
});

type Leaves = readonly Value[];

/** Scans the pieces' totals, and then each piece from the total before it. The first piece takes what is left over. */
function inPieces(xs: Leaves, axis: number, scan: (xs: Leaves, axis: number) => Leaves): Leaves {
  const [{ sizes }, length] = [xs[0], xs[0].size(axis)];
  const piece = Math.ceil(Math.sqrt(length));
  const count = Math.floor((length - 1) / piece);
  const lead = length - count * piece;
  const pieces = xs.map((x) => x.slice(axis, lead, count * piece).reshape(sizes.toSpliced(axis, 1, count, piece)));
  const heads = scan(
    xs.map((x) => x.slice(axis, 0, lead)),
    axis,
  );
  const totals = scan(pieces, axis + 1).map((each) => each.select(axis + 1, piece - 1).slice(axis, 0, count - 1));
  const before = scan(
    totals.map((total, leaf) => cat([heads[leaf].slice(axis, lead - 1, 1), total], axis)),
    axis,
  );
  const rest = scan(
    pieces.map((each, leaf) => cat([before[leaf].unsqueeze(axis + 1), each], axis + 1)),
    axis + 1,
  );
  return rest.map((each, leaf) =>
    cat([heads[leaf], each.slice(axis + 1, 1, piece).reshape(sizes.with(axis, count * piece))], axis),
  );
}

defineOp({
  name: "_associative_scan",
  doc: "Combines each element with all before it along a dimension, by a traced function.",
  params: { xs: p.tensors, dim: p.int, reverse: p.bool, formula: p.int, tensors: p.tensors, numbers: p.operands },
  only: "internal",
  decompose({ xs, dim, reverse, formula, tensors, numbers }) {
    const [{ sizes, ndim }] = xs;
    check(
      xs.every((x) => S.allEqual(x.sizes, sizes)),
      () => `the tensors must have one shape, but have ${xs.map((x) => S.show(x.sizes)).join(" and ")}`,
    );
    const axis = wrapDim(dim, ndim);
    if (ndim === 0 || xs[0].isEmpty) return xs;
    const turned = (x: Value): Value => (reverse ? x.flip([axis]) : x);
    const given = numbersFor(formula, numbers);
    const scan = (leaves: Leaves, along: number): Leaves =>
      bindAll(scanPrimitive, [...leaves, ...tensors, ...given], { formula, count: xs.length, axis: along });
    const [outer, length, inner] = foldedShape(xs[0], { axis });
    const isCut = callContext().device !== "cpu" && length >= LEAST_CUT_LENGTH && outer * inner <= MOST_CUT_COLUMNS;
    return (isCut ? inPieces(xs.map(turned), axis, scan) : scan(xs.map(turned), axis)).map(turned);
  },
});
