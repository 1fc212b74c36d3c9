import type { Expr, ThreadType } from "../../engine/ir/thread.ts";
import type { SharedView, ThreadBuilder } from "../../engine/ir/thread-builder.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../engine/backend/runtime/webgpu/shader.ts";
import { divide, NATURAL, range } from "./template.ts";
import { type Direction, type Move, type Source, dealCells } from "./tile.ts";

/** The device's square float16 matrices, and the subgroups that hold them. */
export interface MatrixUnit {
  readonly side: number;
  readonly subgroupSize: number;
}

/** Work is dealt to a fixed number of subgroups, so their size must be known. */
export function matrixUnitOf({ matrixShape, subgroupSizes }: GpuCapabilities): MatrixUnit | undefined {
  if (!matrixShape || !subgroupSizes || subgroupSizes[0] !== subgroupSizes[1]) return undefined;
  return { side: matrixShape.rows, subgroupSize: subgroupSizes[0] };
}

/** Eight float16 values as the four words that hold them. The floats must be exact in float16. */
export function packHalves(builder: ThreadBuilder, low: Expr, high: Expr): Expr {
  const words = [low, high].flatMap((value) => {
    const named = builder.let("halves", value);
    const pair = (first: number): Expr => e.call("vec2f", "f32", e.lane(named, first), e.lane(named, first + 1));
    return [0, 2].map((first) => e.call("pack2x16float", "u32", pair(first)));
  });
  return e.vector(words);
}

/**
 * An `outer` × `depth` block of float16 in workgroup memory, as lines of `vec4u` that run along `direction`. Each `band`
 * of outer positions lies in an array of its own, from `base` on.
 */
export class HalfSlab {
  /** One vector of padding a line spreads the lines over the banks. */
  readonly stride: number;
  /** Of one band. */
  readonly size: number;

  constructor(
    private readonly outer: number,
    private readonly depth: number,
    readonly direction: Direction,
    readonly base: number,
    private readonly band = outer,
  ) {
    this.stride = (direction === "depth" ? depth : band) / 8 + 1;
    this.size = (direction === "depth" ? band : depth) * this.stride;
  }

  /** If it is `packed`, the source takes the first of eight positions and gives their words. */
  moves(
    builder: ThreadBuilder,
    source: Source,
    packed: boolean,
    arrayOf: (band: Expr, shift: Expr) => SharedView,
  ): Move[] {
    const { outer, depth, band, stride } = this;
    const alongDepth = this.direction === "depth";
    const cells = alongDepth ? dealCells(builder, outer, depth / 8) : dealCells(builder, depth, outer / 8);
    return cells.map(({ slow, fast, enabled }) => {
      const first = e.mul(fast, 8);
      const reads = (packed ? [first] : [e.ramp(first), e.ramp(e.add(first, 4))]).map((along) => {
        const read = source(alongDepth ? slow : along);
        return (start: Expr): Expr => read(e.add(start, alongDepth ? along : slow));
      });
      const fetch = (start: Expr): Expr => {
        const [low, high] = reads.map((read) => read(start));
        return packed ? low : packHalves(builder, low, high);
      };
      const [own, length] = alongDepth ? [slow, band] : [fast, band / 8];
      const [part, within] = band === outer ? [e.int(0), own] : divide(builder, own, length);
      const index = builder.let(
        "target",
        e.add(alongDepth ? e.add(e.mul(within, stride), fast) : e.add(e.mul(slow, stride), within), this.base),
      );
      return { target: (shift) => arrayOf(part, shift).at(index), enabled, fetch };
    });
  }

  elementOf(builder: ThreadBuilder, arrayOf: (band: Expr) => SharedView, outer: Expr, depth: Expr): Expr {
    const [band, within] = divide(builder, outer, this.band);
    const [line, along] = this.direction === "depth" ? [within, depth] : [depth, within];
    const words = arrayOf(band).at(e.add(e.mul(line, this.stride), e.shr(along, 3), this.base));
    return e.call("half_in_word", "f32", e.lane(words, e.and(e.shr(along, 1), 3)), e.and(along, 1));
  }

  /** Within a band. Both are multiples of 8. */
  offsetOf(outer: number, depth: number): number {
    const [line, along] = this.direction === "depth" ? [outer, depth] : [depth, outer];
    return this.base + line * this.stride + along / 8;
  }
}

/**
 * Subgroup matrix operations on workgroup arrays of `vec4u`. WebGPU puts a branch around each access whose offset is not
 * a constant, so subgroups differ only in which of several arrays they name.
 */
export class Matrices {
  /** The number of this thread's subgroup. */
  readonly subgroup: Expr;

  constructor(
    private readonly builder: ThreadBuilder,
    private readonly unit: MatrixUnit,
  ) {
    // Arrays differ among subgroups but not within one, which the uniformity analysis cannot tell.
    const directive = "diagnostic(off, chromium.subgroup_matrix_uniformity);";
    if (!builder.directives.includes(directive)) builder.directives.push(directive);
    builder.call("build_quickly");
    this.subgroup = builder.let("subgroup", e.convert(builder.builtin("subgroup_index"), "i32"), NATURAL);
  }

  zeros(hint: string, rows: number, columns: number): Expr[][] {
    const { side } = this.unit;
    const zero = e.zero(this.type("result", "f32"));
    return range(rows / side).map(() => range(columns / side).map(() => this.builder.var(hint, zero)));
  }

  load(role: "left" | "right", array: SharedView, slab: HalfSlab, outer: number, depth: number): Expr {
    const order = (slab.direction === "depth") === (role === "left") ? "row_major" : "col_major";
    return this.builder.let(
      role,
      this.read(this.type(role, "f16"), order, array, slab.offsetOf(outer, depth), slab.stride),
    );
  }

  multiply(sums: readonly (readonly Expr[])[], lefts: readonly Expr[], rights: readonly Expr[]): void {
    sums.forEach((row, i) =>
      row.forEach((sum, j) => {
        this.builder.assign(sum, e.call("subgroupMatrixMultiplyAccumulate", sum.type, lefts[i], rights[j], sum));
      }),
    );
  }

  /** Writes a row of float32 results side by side. `base` and `stride` count vectors. */
  store(results: readonly Expr[], array: SharedView, base: e.Term, stride: number): void {
    results.forEach((result, j) => {
      const [offset, step] = [e.convert(e.add(base, (j * this.unit.side) / 4), "u32"), e.literal("u32", stride)];
      this.builder.call("subgroupMatrixStore<row_major>", e.addressOf(array.whole), offset, result, step);
    });
  }

  /** The reverse of `store`. */
  reload(results: readonly Expr[], array: SharedView, base: number, stride: number): void {
    results.forEach((result, j) =>
      this.builder.assign(result, this.read(result.type, "row_major", array, base + (j * this.unit.side) / 4, stride)),
    );
  }

  private read(type: ThreadType, order: string, array: SharedView, offset: number, stride: number): Expr {
    const place = [offset, stride].map((count) => e.literal("u32", count));
    return e.call(`subgroupMatrixLoad<${type}, ${order}>`, type, e.addressOf(array.whole), ...place);
  }

  private type(role: string, element: string): ThreadType {
    return `subgroup_matrix_${role}<${element}, ${this.unit.side}, ${this.unit.side}>`;
  }
}
