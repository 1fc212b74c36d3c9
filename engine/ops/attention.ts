import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { broadcastSizes } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { type AttentionInputs, fusedAttention, unfusedAttention, type Value } from "./prims/index.ts";
import { callContext, drawRandomState } from "./context.ts";
import { defineOp } from "./define.ts";
import { multiply } from "./matmul.ts";
import * as p from "./parameters.ts";

/** In order of preference. */
export const ATTENTION_BACKENDS = ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"] as const;
export type AttentionBackend = (typeof ATTENTION_BACKENDS)[number];

/** Why an implementation cannot run on these inputs. */
function obstacle(backend: AttentionBackend, { query, key, value, bias }: AttentionInputs): string | undefined {
  if (callContext().settings.attention?.includes(backend) === false) return "it is turned off by sdpa_kernel";
  if (backend === "MATH") return undefined;
  if (backend === "FLASH_ATTENTION" && bias) return "it takes no attn_mask";
  if (query.dtype === "float64") return "it has no float64 kernel";
  return query.isEmpty || key.isEmpty || value.isEmpty ? "an input is empty" : undefined;
}

function chooseBackend(inputs: AttentionInputs): AttentionBackend {
  const obstacles = ATTENTION_BACKENDS.map((backend) => obstacle(backend, inputs));
  const chosen = ATTENTION_BACKENDS[obstacles.indexOf(undefined)] as AttentionBackend | undefined;
  const reasons = ATTENTION_BACKENDS.flatMap((backend, index) =>
    backend === chosen ? [] : [`${backend} did not run: ${obstacles[index] ?? `${chosen} is preferred`}`],
  );
  check(chosen, () => `no implementation can run. ${reasons.join("; ")}`);
  callContext().remarks.push(`${chosen} ran`, ...reasons);
  return chosen;
}

/** Broadcasts to [batch…, heads, rows, columns], and merges the batch into one axis. */
function asFourAxes(x: Value, batch: readonly Size[], last: readonly Size[]): Value {
  const sizes = [S.product(batch), ...last];
  // What the whole batch shares stays a broadcast, and so takes no memory.
  if (x.sizes.slice(0, -3).every((size) => size === 1)) return x.reshape(x.sizes.slice(-3)).expand(sizes);
  return x.expand([...batch, ...last]).reshape(sizes);
}

const headsOf = (x: Value): Size => x.sizes.at(-3) ?? 1;

/** Gives grouped heads a copy each, until there are `heads`. */
function spreadHeads(x: Value, heads: Size): Value {
  const own = headsOf(x);
  if (S.equal(own, heads) || S.equal(own, 1)) return x;
  const spread = x.unsqueeze(-3).expand(x.sizes.toSpliced(-2, 0, S.floorDiv(heads, own)));
  return spread.reshape(x.sizes.with(-3, heads));
}

function checkInputs(query: Value, key: Value, value: Value, mask: Value | null, grouped: boolean): void {
  const shapes = (): string =>
    `query ${S.show(query.sizes)}, key ${S.show(key.sizes)} and value ${S.show(value.sizes)}`;
  check(
    isFloat(query.dtype) && key.dtype === query.dtype && value.dtype === query.dtype,
    () => `query, key and value must have one float dtype, but are ${query.dtype}, ${key.dtype} and ${value.dtype}`,
  );
  check(Math.min(query.ndim, key.ndim, value.ndim) >= 2, () => `${shapes()} each need at least 2 dimensions`);
  check(S.allEqual(query.sizes.slice(-1), key.sizes.slice(-1)), () => `${shapes()}: query and key differ in width`);
  check(
    S.equal(key.sizes[key.ndim - 2], value.sizes[value.ndim - 2]),
    () => `${shapes()}: key and value differ in length`,
  );
  check(
    !mask || ["bool", "float32", query.dtype].includes(mask.dtype),
    () => `attn_mask must be bool, float32 or of the query's dtype, but is ${mask?.dtype}`,
  );
  const heads = headsOf(query);
  for (const own of [headsOf(key), headsOf(value)]) {
    if (S.equal(own, heads) || S.equal(own, 1) || (!grouped && S.equal(heads, 1))) continue;
    check(grouped, () => `${shapes()} differ in their number of heads: pass { enable_gqa: true } to share them`);
    check(S.equal(S.mod(heads, own), 0), () => `${shapes()}: the heads of key and value must divide those of query`);
  }
}

export const scaledDotProductAttention = defineOp({
  name: "nn.functional.scaled_dot_product_attention",
  doc: "softmax(query · keyᵀ · scale + mask) · value, by the fastest implementation that suits the inputs.",
  params: {
    query: p.tensor,
    key: p.tensor,
    value: p.tensor,
    attn_mask: p.optional(p.rawTensor),
    dropout_p: p.withDefault(p.float, 0),
    is_causal: p.flag(false),
    scale: p.optional(p.float),
    enable_gqa: p.flag(false),
  },
  autocast: "low",
  keepsOrder: true,
  decompose: ({ query, key, value, attn_mask: mask, dropout_p: dropout, is_causal: causal, scale, enable_gqa }) => {
    checkInputs(query, key, value, mask, enable_gqa);
    check(dropout >= 0 && dropout <= 1, () => `dropout_p must be between 0 and 1, but is ${dropout}`);
    const operands = [query, key, value];
    const batch = broadcastSizes(...operands.map((x) => x.sizes.slice(0, -3)));
    const [heads] = enable_gqa ? [headsOf(query)] : broadcastSizes(...operands.map((x) => [headsOf(x)]));
    const keyHeads = S.equal(headsOf(key), headsOf(value)) ? headsOf(key) : heads;
    const [queries, width] = query.sizes.slice(-2);
    const [keys, valueWidth] = value.sizes.slice(-2);
    const rank = Math.max(...operands.map((x) => x.ndim));
    // Raises the error for a mask that does not fit, in the caller's shapes.
    mask?.expand([...batch, heads, queries, keys].slice(-rank));
    const inputs: AttentionInputs = {
      query: asFourAxes(query, batch, [heads, queries, width]),
      key: asFourAxes(spreadHeads(key, keyHeads), batch, [keyHeads, keys, width]),
      value: asFourAxes(spreadHeads(value, keyHeads), batch, [keyHeads, keys, valueWidth]),
      bias: mask ? asFourAxes(mask, batch, [heads, queries, keys]) : undefined,
      random: dropout > 0 ? drawRandomState() : undefined,
    };
    const options = { scale: scale ?? 1 / Math.sqrt(S.concrete(width) || 1), causal, dropout };
    let output: Value;
    if (chooseBackend(inputs) !== "MATH") output = fusedAttention(inputs, options);
    else if (!S.equal(keys, 0)) [output] = unfusedAttention(inputs, options);
    else {
      // With no keys the result is zeros, which still depend on the inputs.
      const scores = multiply(inputs.query, spreadHeads(inputs.key, heads).transpose(2, 3));
      output = multiply(scores, spreadHeads(inputs.value, heads));
    }
    return output.reshape([...batch, heads, queries, valueWidth].slice(-rank));
  },
});
