/**
 * A few vectors times a matrix of packed weights. A field is masked where it lies, with no shift: the vector is divided
 * by the field's place value beforehand. So four weights take a mask, a conversion and a multiply-add.
 */
import { BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import type { FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import * as E from "../../engine/backend/codegen/wasm/expression.ts";
import { access, add, type Expr, multiply, op, shuffle } from "../../engine/backend/codegen/wasm/expression.ts";
import { LANE_INDICES, LANES, vectorOf } from "../../engine/backend/codegen/wasm/value.ts";
import { multiplyAdd } from "../../engine/backend/codegen/wasm/vector-math.ts";
import { bind, rootScope, type Scope, walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { resolveExtent } from "../../engine/ir/kernel.ts";
import { type Extent, type Index, type Loop, mapInstruction } from "../../engine/ir/loop.ts";
import { type BitField, positionOf, type ScaledFields, scaledFieldsOf } from "./bit-fields.ts";
import { emitEpilogue } from "./blocked-product.ts";
import { storesMayCollide } from "./loops.ts";
import { FORMATS } from "./panels.ts";
import { bindAt, defineStage, groupWalk, lengthOf, takeBlock, ungrouped } from "./product.ts";
import type { Product, Side, SizedProduct, Stage } from "./product.ts";
import { divideWork, forEachTask, padTo, type Schedule, type Target } from "./template.ts";

const VECTOR_BYTES = 16;
/** With more, unpacking the matrix once into panels is faster. */
const MOST_VECTORS = 4;
const MOST_STEPS = 64;
const STEPS_AT_ONCE = 2;
const BLOCK_COLUMNS = 32;

/** Neighbouring fields of one vector of words, from the lowest up. Each `point` stands for four weights of a column. */
interface Run {
  readonly field: BitField;
  readonly position: number;
  readonly points: readonly (readonly number[])[];
}

interface Packed extends ScaledFields {
  readonly product: Product;
  /** With its sizes filled in. Code is built for those of the matrix. */
  readonly loop: Loop<number>;
  readonly vector: Side;
  readonly matrix: Side;
  /** The axes of the depth, but for the last, whose points are a vector's lanes. */
  readonly looped: readonly number[];
  readonly unrolled: readonly number[];
  /** One turn of the loops, in parts that share a factor. */
  readonly groups: readonly (readonly Run[])[];
}

const stridesOf = ({ body }: Loop<number>, { load }: BitField): readonly number[] =>
  (body[load] as { index: Index<number> }).index.strides;

const positionsOf = ({ field, position, points }: Run): number[] => points.map((_, at) => position + at * field.width);

/** A masked field is converted as signed at the top of a word, and else as unsigned. Flipping its sign bit adds this. */
const excessOf = ({ width, isSigned }: BitField, position: number): number =>
  (Number(isSigned) - Number(position + width === 32)) * 2 ** (width - 1);

/** A group's table holds a vector for each point of each run, then what the excesses take away, then the plain sum. */
const tableBytes = ([runs]: Packed["groups"]): number => VECTOR_BYTES * (runs.flatMap(positionsOf).length + 2);

/** The sum of each vector's lanes, as the lanes of one. */
function sumLanes(f: FunctionBuilder, [a, b, c, d]: readonly Expr[]): Expr {
  const fold = (x: Expr, y: Expr, lanes: number[]): Expr =>
    f.let(
      op(
        "f32x4.add",
        shuffle(x, y, lanes),
        shuffle(
          x,
          y,
          lanes.map((lane) => lane + 2),
        ),
      ),
    );
  return fold(fold(a, b, [0, 4, 1, 5]), fold(c, d, [0, 4, 1, 5]), [0, 1, 4, 5]);
}

/** `scopeAt` binds the unrolled axes. */
function forEachGroup(
  { f, extents }: BodyEmitter,
  { looped, unrolled, groups }: Packed,
  outer: Scope,
  visit: (runs: readonly Run[], scopeAt: (point: readonly number[]) => Scope) => void,
): void {
  walk(f, [outer], { axes: looped, extents }, ([scope]) => {
    for (const runs of groups)
      visit(runs, (point) => unrolled.reduce((parent, axis) => bind(f, parent, axis, 0, point[axis]), scope));
  });
}

function fillTables({ emitter, batch, spans, address }: Stage, packed: Packed): void {
  const { f } = emitter;
  const { vector, fields, product } = packed;
  const axis = product.depthAxes.at(-1)!;
  const row = bindAt(f, batch, groupWalk(emitter, ungrouped(vector.axes)), spans[0].begin);
  const cursor = f.variable(address);
  const zeros = f.vector("f32", 0);
  forEachGroup(emitter, packed, row, (runs, scopeAt) => {
    const [excess, plain] = [f.variable(zeros), f.variable(zeros)];
    const append = (entry: Expr): void => {
      f.do(access("v128.store", cursor, 0, entry));
      f.increase(cursor, VECTOR_BYTES);
    };
    for (const run of runs) {
      const { field, points } = run;
      positionsOf(run).forEach((position, at) => {
        const x = vectorOf(f, emitter.value(bind(f, scopeAt(points[at]), axis, 0, 0, { axis }), vector.ref));
        const times = (factor: number): Expr => op("f32x4.mul", x, f.vector("f32", factor * 2 ** field.lift));
        append(times(2 ** -position));
        if (excessOf(field, position)) f.set(excess, op("f32x4.sub", excess, times(excessOf(field, position))));
        if (field === fields[0]) f.set(plain, op("f32x4.add", plain, x));
      });
    }
    for (const sum of [excess, plain]) append(sumLanes(f, [sum, sum, sum, sum]));
  });
}

/** It stays a loop: given straight code, V8 does all the loads first, and runs out of registers. */
function addRun(f: FunctionBuilder, run: Run, words: readonly Expr[], cursor: Expr, sums: readonly Expr[]): void {
  const { field, position, points } = run;
  const { width } = field;
  const signs = positionsOf(run).reduce((bits, at) => (excessOf(field, at) ? bits | (1 << (at + width - 1)) : bits), 0);
  const flipped = words.map((word) => f.let(signs ? op("v128.xor", word, f.vector("i32", signs)) : word));
  const mask = f.variable(f.vector("i32", (2 ** width - 1) << position));
  const copies = points.length % STEPS_AT_ONCE === 0 ? STEPS_AT_ONCE : 1;
  f.doWhile(op("i32.ne", cursor, f.let(add(cursor, VECTOR_BYTES * points.length))), () => {
    for (let copy = 0; copy < copies; copy++) {
      const x = f.let(access("v128.load", cursor, VECTOR_BYTES * copy));
      flipped.forEach((word, column) => {
        const weights = op("f32x4.convert_i32x4_s", op("v128.and", word, mask));
        f.set(sums[column], multiplyAdd(f, "f32x4", weights, x, sums[column]));
      });
      f.set(mask, op("i32x4.shl", mask, width));
    }
    f.increase(cursor, VECTOR_BYTES * copies);
  });
}

/** The results of the four columns from `first` on. */
function multiplyColumns(emitter: BodyEmitter, packed: Packed, first: E.Int, tables: E.Int): Expr {
  const { f } = emitter;
  const [axis] = packed.matrix.axes;
  const [result, cursor] = [f.variable(f.vector("f32", 0)), f.variable(tables)];
  forEachGroup(emitter, packed, bind(f, rootScope(f), axis, first, 0, { axis }), (runs, scopeAt) => {
    const sums = LANE_INDICES.map(() => f.variable(f.vector("f32", 0)));
    for (const run of runs) {
      const { base, offset } = emitter.addressOf(scopeAt(run.points[0]), run.field.load);
      const apart = 4 * stridesOf(packed.loop, run.field)[axis];
      const words = LANE_INDICES.map((column) => access("v128.load", base, offset + column * apart));
      addRun(f, run, words, cursor, sums);
    }
    const scope = scopeAt(runs[0].points[0]);
    const accumulate = (sum: Expr, ref: number): void =>
      f.set(result, multiplyAdd(f, "f32x4", sum, vectorOf(f, emitter.value(scope, ref)), result));
    accumulate(op("f32x4.add", sumLanes(f, sums), access("v128.load", cursor)), packed.factor);
    if (packed.offset !== undefined) accumulate(access("v128.load", cursor, VECTOR_BYTES), packed.offset);
    f.increase(cursor, 2 * VECTOR_BYTES);
  });
  return result;
}

function buildProduct(target: Target, packed: Packed, rowBytes: number): void {
  const { product, vector, matrix } = packed;
  const accumulate = defineStage(target, product, "accumulate", ({ emitter: { f, extents }, args, spans, address }) => {
    const emitter = new BodyEmitter(f, packed.loop, args);
    const tables = f.let(add(args.workspace(), multiply(spans[0].begin, rowBytes)));
    f.for(0, spans[1].count, LANES, (column) =>
      emitter.on(product.dot, () => {
        // The last four columns may overlap those before them.
        const first = f.let(E.minimum(add(spans[1].begin, column), E.subtract(extents[matrix.axes[0]], LANES)));
        const sums = multiplyColumns(emitter, packed, first, tables);
        f.do(access("v128.store", add(address, multiply(E.subtract(first, spans[1].begin), 4)), 0, sums));
      }),
    );
  });
  const finish = defineStage(target, product, "epilogue", (stage) =>
    emitEpilogue(stage, product, FORMATS.f32, { axes: vector.axes, padding: 1 }, ungrouped(matrix.axes)),
  );
  forEachTask(target, (f, task, scratch) => {
    const args = target.argumentsOf(f);
    const rows = f.let(lengthOf(args, product.loop, vector.axes));
    const row = { begin: f.let(E.remainder(task, rows)), count: 1 };
    const columns = f.let(lengthOf(args, product.loop, matrix.axes, LANES));
    const [span] = takeBlock(f, E.divide(task, rows), columns, BLOCK_COLUMNS);
    for (const stage of [accumulate, finish]) f.do(stage(0, row, span, add(scratch, VECTOR_BYTES)));
  });
}

function runsOf(loop: Loop<number>, field: BitField, points: readonly number[][]): Run[] {
  const wordAt = (point: readonly number[]): number =>
    stridesOf(loop, field).reduce((sum, stride, axis) => sum + stride * point[axis], 0);
  const runs: (Run & { points: number[][] })[] = [];
  for (const point of points) {
    const [last, position] = [runs.at(-1), positionOf(loop, field, point)];
    const follows =
      last && wordAt(last.points[0]) === wordAt(point) && position === last.position + last.points.length * field.width;
    if (follows) last.points.push(point);
    else runs.push({ field, position, points: [point] });
  }
  return runs;
}

function analyse(product: Product, sizes: readonly number[], vector: Side, matrix: Side): Packed | undefined {
  const { depthAxes, masks } = product;
  const found = scaledFieldsOf(product.loop, product.buffers, matrix.ref);
  if (!found || product.batchAxes.length > 0 || matrix.axes.length !== 1 || depthAxes.length < 2) return undefined;
  const size = (extent: Extent): number => resolveExtent(extent, sizes);
  const sized = ({ offset, strides }: Index): Index<number> => ({ offset: size(offset), strides: strides.map(size) });
  const loop = {
    axes: product.loop.axes.map(({ extent, role }) => ({ extent: size(extent), role })),
    body: product.loop.body.map((instruction) => mapInstruction(instruction, (ref) => ref, sized)),
  };
  const maskOf = (refs: (number | undefined)[]): number =>
    refs.reduce<number>((mask, ref) => mask | masks[ref ?? -1], 0);
  const [shifts, factors] = [maskOf(found.fields.map(({ shift }) => shift)), maskOf([found.factor, found.offset])];
  const [lanes, outer] = [depthAxes.at(-1)!, depthAxes.slice(0, -1)];
  const start = outer.findIndex((axis) => shifts & (1 << axis));
  const [looped, unrolled] = [outer.slice(0, start), outer.slice(start)];
  const count = unrolled.reduce((all, axis) => all * loop.axes[axis].extent, 1);
  const isReadable = (field: BitField): boolean =>
    stridesOf(loop, field)[lanes] === 1 && stridesOf(loop, field).every((stride) => stride >= 0);
  if (start < 0 || count > MOST_STEPS || loop.axes[lanes].extent !== LANES || !found.fields.every(isReadable))
    return undefined;
  if (factors & (1 << lanes) || shifts & ((1 << lanes) | (1 << matrix.axes[0]))) return undefined;

  const along = (points: number[][], axis: number): number[][] =>
    points.flatMap((point) => Array.from({ length: loop.axes[axis].extent }, (_, at) => point.with(axis, at)));
  const split = unrolled.findLastIndex((axis) => factors & (1 << axis)) + 1;
  const groups = unrolled
    .slice(0, split)
    .reduce(along, [loop.axes.map(() => 0)])
    .map((first) => found.fields.flatMap((field) => runsOf(loop, field, unrolled.slice(split).reduce(along, [first]))));
  const fits = ({ field, position, points }: Run): boolean =>
    position >= 0 && position + points.length * field.width <= 32;
  return groups.flat().every(fits) ? { ...found, product, loop, vector, matrix, looped, unrolled, groups } : undefined;
}

export function planPackedVectorProduct(sized: SizedProduct, sizes: readonly number[]): Schedule | undefined {
  const { product } = sized;
  const swapped = sized.length(product.sides[0].axes) > sized.length(product.sides[1].axes);
  const [vector, matrix] = swapped ? product.sides.toReversed() : product.sides;
  const [rows, columns, depth] = [vector.axes, matrix.axes, product.depthAxes].map((axes) => sized.length(axes));
  const packed = rows <= MOST_VECTORS && columns >= LANES ? analyse(product, sizes, vector, matrix) : undefined;
  if (!packed) return undefined;
  const rowBytes = sized.length(packed.looped) * packed.groups.length * tableBytes(packed.groups);
  const indices = matrix.cone.map((ref) => (packed.loop.body[ref] as { index?: Index<number> }).index);
  const variant = JSON.stringify([swapped, product.depthAxes.map((axis) => sized.length([axis])), indices]);
  const buildTables = (target: Target): void => {
    const fill = defineStage(target, product, "fill", (stage) => fillTables(stage, packed));
    forEachTask(target, (f, task) => {
      const row = { begin: task, count: 1 };
      f.do(fill(0, row, row, add(target.argumentsOf(f).workspace(), multiply(task, rowBytes))));
    });
  };
  const work = divideWork((rows * padTo(columns, BLOCK_COLUMNS)) / BLOCK_COLUMNS, BLOCK_COLUMNS * depth, rows);
  return {
    workspace: { bytes: rows * rowBytes },
    dispatches: [
      {
        tasks: rows,
        chunk: rows,
        parallel: false,
        scratchBytes: 0,
        title: "scale the vector",
        variant,
        build: buildTables,
      },
      {
        ...work,
        title: "vector times packed matrix",
        variant,
        parallel: work.parallel && !storesMayCollide(product.loop),
        scratchBytes: VECTOR_BYTES + 4 * BLOCK_COLUMNS,
        build: (target) => buildProduct(target, packed, rowBytes),
      },
    ],
  };
}
