import type { Expr, ThreadType } from "../../engine/ir/thread.ts";
import type { SharedArray, ThreadBuilder } from "../../engine/ir/thread-builder.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../engine/backend/runtime/webgpu/shader.ts";
import { range } from "./template.ts";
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

/** An `outer` × `depth` block of float16 in workgroup memory, as lines of `vec4u` that run along `direction`. */
export class HalfSlab {
  /** One vector of padding a line spreads the lines over the banks. */
  readonly stride: number;
  readonly size: number;
  private readonly lines: number;

  constructor(
    outer: number,
    depth: number,
    readonly direction: Direction,
    readonly base: number,
  ) {
    this.lines = direction === "depth" ? outer : depth;
    this.stride = (direction === "depth" ? depth : outer) / 8 + 1;
    this.size = this.lines * this.stride;
  }

  /** If it is `packed`, the source takes the first of eight positions and gives their words. */
  moves(builder: ThreadBuilder, source: Source, packed: boolean): Move[] {
    return dealCells(builder, this.lines, this.stride - 1).map(({ slow, fast, enabled }) => {
      const first = e.mul(fast, 8);
      const reads = (packed ? [first] : [e.ramp(first), e.ramp(e.add(first, 4))]).map((along) => {
        const [outer, depth] = this.direction === "depth" ? [slow, along] : [along, slow];
        const read = source(outer);
        return (start: Expr): Expr => read(e.add(start, depth));
      });
      const fetch = (start: Expr): Expr => {
        const [low, high] = reads.map((read) => read(start));
        return packed ? low : packHalves(builder, low, high);
      };
      return { target: e.add(e.mul(slow, this.stride), fast, this.base), enabled, fetch };
    });
  }

  /** Both are multiples of 8. */
  offsetOf(outer: e.Term, depth: e.Term): Expr {
    const [line, along] = this.direction === "depth" ? [outer, depth] : [depth, outer];
    return e.add(e.mul(line, this.stride), e.div(along, 8));
  }
}

/** Subgroup matrix operations on a workgroup array of `vec4u`. */
export class Matrices {
  /** The number of this thread's subgroup. */
  readonly subgroup: Expr;

  constructor(
    private readonly builder: ThreadBuilder,
    private readonly unit: MatrixUnit,
    readonly memory: SharedArray,
  ) {
    // Offsets differ among subgroups but not within one, which the uniformity analysis cannot tell.
    builder.directives.push("diagnostic(off, chromium.subgroup_matrix_uniformity);");
    // The clamp is there for the compiler, which then drops its own from every access.
    const last = builder.threads / unit.subgroupSize - 1;
    this.subgroup = builder.let("subgroup", e.convert(e.min(builder.builtin("subgroup_index"), last), "i32"), {
      multipleOf: 1,
      nonNegative: true,
    });
  }

  zeros(hint: string, rows: number, columns: number): Expr[][] {
    const { side } = this.unit;
    const zero = e.zero(this.type("result", "f32"));
    return range(rows / side).map(() => range(columns / side).map(() => this.builder.var(hint, zero)));
  }

  /** The matrix at `corner`, an offset into the slab, and from there `outer` and `depth` further on. */
  load(role: "left" | "right", slab: HalfSlab, corner: Expr, outer: number, depth: number): Expr {
    const type = this.type(role, "f16");
    const order = (slab.direction === "depth") === (role === "left") ? "row_major" : "col_major";
    const offset = e.add(corner, e.add(slab.offsetOf(outer, depth), slab.base));
    const args = [e.addressOf(this.memory.whole), e.convert(offset, "u32"), e.literal("u32", slab.stride)];
    return this.builder.let(role, e.call(`subgroupMatrixLoad<${type}, ${order}>`, type, ...args));
  }

  multiply(sums: readonly (readonly Expr[])[], lefts: readonly Expr[], rights: readonly Expr[]): void {
    sums.forEach((row, i) =>
      row.forEach((sum, j) => {
        this.builder.assign(sum, e.call("subgroupMatrixMultiplyAccumulate", sum.type, lefts[i], rights[j], sum));
      }),
    );
  }

  /** Writes a row of float32 results side by side. `stride` counts vectors. */
  store(results: readonly Expr[], corner: Expr, stride: number): void {
    results.forEach((result, j) => {
      const offset = e.convert(e.add(corner, (j * this.unit.side) / 4), "u32");
      const target = e.addressOf(this.memory.whole);
      this.builder.call("subgroupMatrixStore<row_major>", target, offset, result, e.literal("u32", stride));
    });
  }

  private type(role: string, element: string): ThreadType {
    return `subgroup_matrix_${role}<${element}, ${this.unit.side}, ${this.unit.side}>`;
  }
}
