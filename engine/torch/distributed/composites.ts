/** Operators that are better sharded as several others. Each gives undefined where it does not apply. */
import { memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import { type Reducing, reductionOf } from "../../ops/loss-reduction.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import type { DTensor } from "./dtensor.ts";
import { Partial } from "./placement.ts";
import { collect, positionsOf } from "./redistribute.ts";
import type { Call } from "./rules/rule.ts";
import { isDTensor, shardsOf } from "./sharded.ts";
import { cutsOf } from "./spec.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";

type Composite = (call: Call) => unknown;

/** Equal for tensors whose shards line up. */
function layoutOf(tensor: Tensor): string {
  if (!isDTensor(tensor)) return "";
  const { placements } = tensor.shards;
  return `${tensor.device_mesh.key} ${placements} ${cutsOf(placements).map(({ meshDim }) => meshDim)}`;
}

/** A loss is reduced by a sum of its own, which can stay pending. */
function loss({ name, args, tensors, outputs }: Call): Tensor | undefined {
  const mode = reductionOf(args as unknown as Reducing<string>);
  const [input, target, weight] = [args.input, args.target, args.weight ?? null] as [Tensor, Tensor, Tensor | null];
  const hasLabels = "ignore_index" in args && !isFloat(target.dtype);
  if (outputs[0].length > 0 || input.ndim < (hasLabels ? 2 : 1) || (weight && !hasLabels)) return undefined;
  if ((mode !== "mean" && mode !== "sum") || tensors.some((tensor) => tensor.numel() === 0)) return undefined;
  const legacy = "reduce" in args && { size_average: null, reduce: null };
  const losses = operator<(args: object) => Tensor>(name)({ ...args, ...legacy, reduction: "none" });
  if (mode === "sum") return losses.sum();
  if (!hasLabels) return losses.mean();
  const counts = target.ne(args.ignore_index as number);
  const shares = weight
    ? F.embedding(target.where(counts, 0).long(), weight.unsqueeze(1)).squeeze(-1).mul(counts)
    : counts;
  const total = shares.sum();
  return losses
    .sum({ dtype: input.dtype === "float64" ? "float64" : "float32" })
    .div(isDTensor(total) ? collect(shardsOf(total), "the loss's count of labels") : total)
    .to(losses.dtype);
}

/** An optimizer's step: each rank updates its own shards, all in one call. */
function optimizerStep({ name, args }: Call): null | undefined {
  const [params, grads, state] = [args.params, args.grads, args.state] as Tensor[][];
  const slots = state.length / params.length;
  const stateOf = (at: number): Tensor[] => state.slice(at * slots, (at + 1) * slots);
  const isAligned = (param: Tensor, at: number): boolean =>
    [grads[at], ...stateOf(at)].every((other) => layoutOf(other) === layoutOf(param));
  if (!params.every(isAligned)) return undefined;
  const byMesh = new Map<string, number[]>();
  params.forEach((param, at) =>
    memoize(byMesh, isDTensor(param) ? param.device_mesh.key : "", (): number[] => []).push(at),
  );
  const whole = Object.fromEntries(
    Object.entries(args).map(([key, value]) => [key, isDTensor(value) ? value.full_tensor() : value]),
  );
  for (const chosen of byMesh.values()) {
    const first = params[chosen[0]];
    for (const position of isDTensor(first) ? positionsOf(first.shards.mesh) : [0]) {
      const local = (tensor: Tensor): Tensor => (isDTensor(tensor) ? shardsOf(tensor).locals[position] : tensor);
      operator(name)({
        ...whole,
        params: chosen.map((at) => local(params[at])),
        grads: chosen.map((at) => local(grads[at])),
        state: chosen.flatMap(stateOf).map(local),
      });
    }
  }
  return null;
}

/** A GradScaler's unscaling: each rank does its own shards, and they agree on whether any was not finite. */
function unscale({ name, args }: Call): Tensor | undefined {
  const grads = args.grads as Tensor[];
  const sharded = grads.filter((grad) => isDTensor(grad));
  const mesh = sharded[0]?.shards.mesh;
  const fits = ({ shards }: DTensor): boolean =>
    shards.mesh.key === mesh.key && !shards.placements.some((each) => each.is_partial());
  if (!mesh || !sharded.every(fits)) return undefined;
  const found = mesh.ranks.map((_, position) => {
    const own = grads.flatMap((grad) =>
      isDTensor(grad) ? [shardsOf(grad).locals[position]] : position === 0 ? [grad] : [],
    );
    return operator<(args: object) => Tensor>(name)({ ...args, grads: own });
  });
  const placements = mesh.dims.map(() => new Partial("max"));
  return collect({ mesh, placements, shape: found[0].shape, locals: found }, "full_tensor");
}

/** Tensors that are cut alike share one all-reduce of one number. */
function clipNorm({ args, tensors }: Call): Tensor | undefined {
  const [order, grads] = [args.norm_type as number, args.grads as Tensor[]];
  if (!Number.isFinite(order)) return undefined;
  const dtype = tensors.some((tensor) => tensor.dtype === "float64") ? "float64" : "float32";
  const sums = new Map<string, Tensor>();
  for (const grad of grads) {
    const sum = grad.to(dtype).abs().pow(order).sum();
    sums.set(layoutOf(sum), sums.get(layoutOf(sum))?.add(sum) ?? sum);
  }
  const totals = [...sums.values()].map((sum) => (isDTensor(sum) ? sum.full_tensor() : sum));
  const norm = totals.reduce((a, b) => a.add(b)).pow(1 / order);
  if (args.max_norm === null) return norm;
  const factor = torch.div(args.max_norm as number, norm.add(1e-6)).clamp_max(1);
  for (const grad of grads) grad.mul_(factor);
  return norm;
}

function clipValues({ args }: Call): null {
  for (const grad of args.grads as Tensor[]) grad.clamp_(-(args.bound as number), args.bound as number);
  return null;
}

/** `nn.MultiheadAttention`, taken apart so that its heads and its batch can stay cut. */
function multiHeadAttention({ args }: Call): [Tensor, Tensor | null] | undefined {
  const given = args as Record<string, Tensor | null>;
  const [query, heads] = [args.query as Tensor, args.num_heads as number];
  if (query.ndim !== 3 || args.bias_k || args.add_zero_attn || args.static_k || args.static_v) return undefined;
  const batchFirst = (x: Tensor): Tensor => (args.batch_first ? x : x.transpose(0, 1));
  const sources = [query, given.key ?? query, given.value ?? given.key ?? query].map(batchFirst);
  const [weights, biases] = [given.in_proj_weight?.chunk(3), given.in_proj_bias?.chunk(3)];
  const weightOf = (at: number): Tensor =>
    (args.use_separate_proj_weight ? given[`${"qkv"[at]}_proj_weight`] : weights?.[at]) as Tensor;
  const isSelf = !given.key && !given.value && !args.use_separate_proj_weight;
  const projected = isSelf
    ? F.linear(sources[0], given.in_proj_weight as Tensor, given.in_proj_bias).chunk(3, -1)
    : sources.map((source, at) => F.linear(source, weightOf(at), biases?.[at]));
  const [q, k, v] = projected.map((x) => x.unflatten(-1, [heads, -1]).transpose(1, 2));
  const asBias = (mask: Tensor): Tensor => (mask.dtype === "bool" ? torch.where(mask, -Infinity, 0) : mask).to(q.dtype);
  const is_causal = args.is_causal === true && !given.key_padding_mask && !args.need_weights;
  const masks = [
    is_causal ? null : given.attn_mask?.ndim === 3 ? given.attn_mask.unflatten(0, [-1, heads]) : given.attn_mask,
    given.key_padding_mask?.unsqueeze(1).unsqueeze(1),
  ].flatMap((mask) => (mask ? [asBias(mask)] : []));
  const attn_mask = masks.length > 0 ? masks.reduce((a, b) => a.add(b)) : null;
  const dropout_p = args.training ? (args.dropout_p as number) : 0;
  const scores = args.need_weights ? q.mul(q.size(-1) ** -0.5).matmul(k.mT) : null;
  const shares = scores && F.dropout((attn_mask ? scores.add(attn_mask) : scores).softmax(-1), dropout_p);
  const mixed = shares?.matmul(v) ?? F.scaled_dot_product_attention(q, k, v, { attn_mask, dropout_p, is_causal });
  const merged = batchFirst(mixed.transpose(1, 2).flatten(2));
  const output = F.linear(merged, given.out_proj_weight as Tensor, given.out_proj_bias);
  return [output, shares && args.average_attn_weights ? shares.mean(1) : shares];
}

const LOSSES =
  "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits";

/** `new_zeros` and the like take nothing from their tensor but its dtype and its device. */
function onlyShape({ name, args, tensors: [{ dtype, device }] }: Call): unknown {
  const rest = Object.fromEntries(Object.entries(args).filter(([key]) => key !== "input"));
  return operator(name.slice("new_".length))({ ...rest, dtype: args.dtype ?? dtype, device: args.device ?? device });
}

const composites = new Map<string, Composite>([
  ...LOSSES.split(" ").map((name) => [`nn.functional.${name}`, loss] as const),
  ...["new_zeros", "new_ones", "new_empty", "new_full"].map((name) => [name, onlyShape] as const),
  ["view_as", ({ tensors: [input, other] }) => input.view(other.shape)],
  ["reshape_as", ({ tensors: [input, other] }) => input.reshape(other.shape)],
  ["expand_as", ({ tensors: [input, other] }) => input.expand(other.shape)],
  ["amp_unscale", unscale],
  ["clip_grad_norm_", clipNorm],
  ["clip_grad_value_", clipValues],
  ["multi_head_attention", multiHeadAttention],
  ["nn.functional.multi_head_attention_forward", multiHeadAttention],
]);

export const asComposite = (call: Call): unknown =>
  ("grads" in call.args && "slots" in call.args ? optimizerStep : composites.get(call.name))?.(call);
