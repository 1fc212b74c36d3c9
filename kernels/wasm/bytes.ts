/** Operands of int8 that a kernel can load as they lie, with no detour through 32-bit lanes. */
import type { BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import type { FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import { access, type Expr, op, shuffleBytes } from "../../engine/backend/codegen/wasm/expression.ts";
import { type Value, valueOf } from "../../engine/backend/codegen/wasm/value.ts";
import type { Scope } from "../../engine/backend/codegen/wasm/walk.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import { maskOf } from "./panels.ts";
import type { SizedProduct } from "./product.ts";

/** An int8 load with no mask, or the low seven bits of one. */
export interface ByteSource {
  readonly load: Ref;
  readonly sevenBits: boolean;
}

/** With `axis`, only a source that is contiguous along it. */
export function byteSourceOf(sized: SizedProduct, ref: Ref, axis?: number): ByteSource | undefined {
  const { loop, buffers } = sized.product;
  const sevenBits = maskOf(loop, ref) === 127;
  const load = sevenBits ? (loop.body[ref] as { x: Ref }).x : ref;
  const instruction = loop.body[load];
  if (instruction.op !== "load" || instruction.type !== "i32" || buffers[instruction.buffer].dtype !== "int8")
    return undefined;
  const isPlain = instruction.mask === undefined && instruction.index.dynamic === undefined;
  return isPlain && (axis === undefined || sized.strides([load])[0][axis] === 1) ? { load, sevenBits } : undefined;
}

/** Sixteen bytes, or eight that are widened to 16 bits each. */
export function loadBytes(emitter: BodyEmitter, scope: Scope, { load, sevenBits }: ByteSource, count: 8 | 16): Expr {
  const { f } = emitter;
  const { base, offset } = emitter.addressOf(scope, load);
  const bytes = access(count === 16 ? "v128.load" : "v128.load8x8_s", base, offset);
  return f.let(sevenBits ? op("v128.and", bytes, f.vector("i32", count === 16 ? 0x7f7f7f7f : 0x7f007f)) : bytes);
}

/** From eight 16-bit columns of two channels: the even columns and the odd ones, with both channels in each lane. */
export function pairColumns(f: FunctionBuilder, [first, second]: readonly Expr[]): Value[] {
  const blend = (low: Expr, high: Expr): Value =>
    valueOf(
      f,
      "i32",
      shuffleBytes(
        low,
        high,
        Array.from({ length: 16 }, (_, byte) => (byte & 2 ? 16 + byte : byte)),
      ),
    );
  return [blend(first, op("i32x4.shl", second, 16)), blend(op("i32x4.shr_u", first, 16), second)];
}
