/** Products of int8 operands. Four steps of depth travel as one word, which `dot4I8Packed` multiplies at once. */
import type { Loop, Ref } from "../../../engine/ir/loop.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import type { Stage, TemplateBuilder } from "../template.ts";
import { type Source, type Tile, TileProduct } from "../tile.ts";
import { plansFor, shareOf, tileCount } from "./plan.ts";
import type { Factor, MatmulKernel, Problem } from "./problem.ts";
import { Product, ProductTile, type Slicing } from "./product.ts";
import { layoutsOf, storeSums } from "./register-tiles.ts";

/** A shorter depth would leave most of a slab of words empty. */
const LEAST_DEPTH = 32;

function fitsByte(kernel: MatmulKernel, loop: Loop, ref: Ref): boolean {
  const instruction = loop.body[ref];
  if (instruction.op === "load")
    return instruction.type === "i32" && kernel.buffers[instruction.buffer].dtype === "int8";
  if (instruction.op === "constant") return instruction.type === "i32" && Math.abs(instruction.value) <= 127;
  const joinsTwo = instruction.op === "select" || (instruction.op === "binary" && instruction.fn === "and");
  if (joinsTwo) return fitsByte(kernel, loop, instruction.x) && fitsByte(kernel, loop, instruction.y);
  return instruction.op === "narrow" && instruction.dtype === "int8";
}

/** Without the language feature, the plain tiles multiply the same integers one by one. */
export const suitsPackedDot = (
  kernel: MatmulKernel,
  { form, depth, loop }: Problem,
  { packedDot }: GpuCapabilities,
): boolean =>
  packedDot === true && depth >= LEAST_DEPTH && [form.left, form.right].every(({ ref }) => fitsByte(kernel, loop, ref));

class PackedTileProduct extends TileProduct {
  protected override addProduct(x: Expr, ys: Expr, sums: Expr): Expr {
    const dots = e.LANES.map((lane) =>
      e.call("dot4I8Packed", "i32", e.bitcast(x, "u32"), e.bitcast(e.lane(ys, lane), "u32")),
    );
    return e.add(sums, e.vector(dots));
  }
}

/** A source whose depths count words. */
function inWords(builder: TemplateBuilder, source: Source): Source {
  return (outer) => {
    const read = source(outer);
    return (word) => {
      if (word.op === "ramp") {
        const quads = e.LANES.map((lane) => e.splat(read(e.ramp(e.mul(e.add(word.x, lane), 4)))));
        return e.vector(quads.map((quad) => e.bitcast(e.call("pack4xI8", "u32", quad), "i32")));
      }
      const bytes = e.LANES.map((lane) => builder.let("byte", read(e.add(e.mul(word, 4), lane))));
      return bytes.map((byte, lane) => e.shl(e.and(byte, 255), 8 * lane)).reduce((a, b) => e.or(a, b));
    };
  };
}

function buildPackedTiles(product: Product, tile: Tile, slicing: Slicing): void {
  const { builder, form } = product;
  const part = ProductTile.ofWorkgroup(product, tile, slicing);
  const layouts = layoutsOf(form, tile);
  const grid = new PackedTileProduct(builder, tile, builder.shared("slabs", "vec4i", 1));
  const sums = grid.zeros("sum", tile.rows, tile.columns);
  const words = (factor: Factor): Source => inWords(builder, part.source(factor));
  builder.withOrigin(form.dot, () =>
    grid.accumulate(
      sums,
      { layout: layouts[0], base: 0, source: words(form.left) },
      { layout: layouts[1], base: layouts[0].size, source: words(form.right) },
      e.div(part.start, 4),
      e.ceilDiv(part.end, 4),
    ),
  );
  storeSums(part, grid, layouts, sums);
}

/** Takes the tile and the splits of a float product that is a quarter as deep. */
export function packedDotStage(
  problem: Problem,
  capabilities: GpuCapabilities,
  profile: Profile,
): { splits: number; stage: Stage } {
  const { form, depth } = problem;
  const shallow = { ...problem, depth: Math.ceil(depth / 4) };
  // Unpacking takes registers too.
  const matmul = profile.matmul.filter(({ needs }) => needs !== "vectors");
  const [plan] = plansFor([shallow], capabilities, { ...profile, matmul });
  const { threads, splits } = plan;
  // Transposing a slab of words costs more than its registers save.
  const tile = { ...(plan.tile as Tile), transposes: false };
  const slicing = { split: splits > 1, ragged: depth % (4 * tile.depth) !== 0 };
  const stage: Stage = {
    label: `int8 matmul ${tile.rows}×${tile.columns}`,
    variant: [form, tile, slicing],
    threads,
    workgroups: tileCount(problem, tile) * splits,
    parameters: { share: 4 * shareOf(shallow, plan) },
    build: (builder) => buildPackedTiles(new Product(builder, problem.loop, form, false), tile, slicing),
  };
  return { splits, stage };
}
