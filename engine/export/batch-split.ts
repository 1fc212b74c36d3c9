/**
 * Under data parallelism a PyTorch rank has only a part of the batch. This follows that part through the step, by the
 * sharding rules of DTensor, and finds where ranks must exchange tensors to compute what one process would.
 */
import { leavesOf } from "../core/tree.ts";
import { type Placement, Shard } from "../torch/distributed/placement.ts";
import { ruleFor } from "../torch/distributed/rules/index.ts";
import * as nn from "../torch/nn/index.ts";
import type { Tensor } from "../torch/tensor/index.ts";
import { FixedSize, type General, hasAxis, Varying } from "./axes.ts";
import { type CallTree, type Item, type ModuleCall, type Operation, type Value, valuesIn } from "./trace.ts";

/** The dimension in which a rank has only its part, or null where it has the whole. */
type Cut = number | null;

/** How a rank runs one step. */
interface Layout {
  /** One for each tensor of its arguments, and of its result. */
  readonly inputs: readonly Cut[];
  readonly outputs: readonly Cut[];
  /** What makes the whole result of the ranks' own. */
  readonly combine?: "total" | "mean" | "labels";
}

export interface Exchange {
  /** The arguments that are gathered, or of which the rank takes its own part. */
  readonly moves: ReadonlyMap<Value, { readonly kind: "gather" | "own"; readonly dim: number }>;
  readonly combine?: Layout["combine"];
  /** An argument that was gathered to be written, so that its own part must be copied back. */
  readonly writesBack?: Value;
}

const SUMMING = /^(sum|matmul|mm|bmm|mv|dot|einsum|nn\.functional\.linear)$/;
/** What they give along a new dimension does not depend on the position in it. */
const UNIFORM = /^((new_)?(zeros|ones|full|empty)|rand|randn|randint|expand|broadcast_to)$/;
const LIKE = /^(zeros|ones|full|empty|rand|randn|randint)_like$/;
const LABEL_LOSS = /\.(cross_entropy|nll_loss)$/;
/** Losses whose last dimension is not one of examples. */
const ROW_LOSS = /cross_entropy$|nll_loss|multi|cosine|triplet/;

/** Operators without a sharding rule that keep the examples apart, unless they are given the first dimension. */
const PER_EXAMPLE = new Set([
  ..."scatter scatter_add scatter_reduce take_along_dim roll flip movedim moveaxis repeat view_as reshape_as".split(
    " ",
  ),
  ..."one_hot pixel_shuffle pixel_unshuffle unfold fold".split(" ").map((name) => `nn.functional.${name}`),
]);

const isBatchNorm = (module: nn.Module): boolean =>
  [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d].some((kind) => module instanceof kind);
const cutOf = (placement: Placement | undefined): Cut => (placement instanceof Shard ? placement.dim : null);
const isInterleaved = (placement: Placement | undefined): boolean =>
  placement instanceof Shard && placement.split_factor > 1;
const nameOf = (step: Item): string =>
  step.kind === "operation" ? `${step.record.name} ${step.place}` : step.module.constructor.name;

function writtenBy(step: Item): Value[] {
  const given = valuesIn(step.args);
  if (step.kind === "module") return Reflect.get(step.module, "inplace") === true ? given.slice(0, 1) : [];
  const { signature, tensors } = step.applied.call;
  const written = signature.outputs.flatMap((type) => (type.kind === "write" ? [tensors[type.input]] : []));
  return given.filter(({ tensor }) => written.includes(tensor));
}

export class BatchSplit {
  /** Whether each batch norm that was called has a part of the batch. */
  readonly batchNorms = new Map<nn.Module, boolean>();
  private readonly cuts = new Map<number, number>();
  private readonly exchanges = new Map<Item, Exchange>();
  private readonly wholeNumbers = new Set<unknown>();
  /** Views of these are views of a gathered copy in PyTorch. */
  private readonly detached = new Map<object, Item>();
  /** The rules take a size of 1 for a broadcast, so they get a larger batch. */
  private readonly sample: CallTree;
  private readonly size: number;
  private readonly other: ReturnType<General["withOtherBatch"]>;

  /** Throws `FixedSize` where the batch cannot be cut. */
  constructor(private readonly trace: General) {
    const [batch] = trace.axes;
    const other = (this.other = trace.withOtherBatch());
    this.sample = batch.size > 1 ? trace : other.recording;
    this.size = batch.size > 1 ? batch.size : other.size;
    for (const input of valuesIn(trace.top.args)) if (hasAxis(input, batch)) this.cuts.set(input.id, 0);
    trace.steps.forEach((step, at) => this.place(step, this.sample.steps[at]));
  }

  cutOf({ id }: Value): Cut {
    return this.cuts.get(id) ?? null;
  }

  followsBatch({ id }: Value, dim: number): boolean {
    return this.trace.values[id].shape[dim] !== this.other.recording.values[id].shape[dim];
  }

  /** Undefined for a step that each rank just runs. */
  exchangeOf(step: Item): Exchange | undefined {
    return this.exchanges.get(step);
  }

  /** Whether a number means the size of the whole batch, as a divisor does, and not that of the rank's part. */
  isWhole(number: Varying): boolean {
    return this.wholeNumbers.has(number);
  }

  private batchDims(value: Value): number[] {
    return value.shape.flatMap((_, dim) => (this.followsBatch(value, dim) ? [dim] : []));
  }

  /** Whether the size is a multiple of the batch's, so that it divides evenly too. */
  private divides({ id }: Value, dim: number): boolean {
    const each = this.trace.values[id].shape[dim] / this.trace.axes[0].size;
    return Number.isInteger(each) && each * this.other.size === this.other.recording.values[id].shape[dim];
  }

  /** Where it is cut, or could be. */
  private naturalCut(value: Value): Cut {
    const dims = this.batchDims(value);
    return this.cutOf(value) ?? (dims.length === 1 && this.divides(value, dims[0]) ? dims[0] : null);
  }

  private lossLayout({ record: { name }, args }: Operation, inputs: readonly Value[]): Layout | undefined {
    const perExample = inputs.filter((value) => this.batchDims(value).length > 0);
    const { length } = inputs[0].shape;
    const isAligned = ROW_LOSS.test(name) ? length > 1 : perExample.every(({ shape }) => shape.length === length);
    if (!isAligned || name.endsWith("ctc_loss") || perExample.some((value) => this.batchDims(value).join() !== "0"))
      return undefined;
    // A weighted mean divides by the sum of the weights.
    if (args.weight && !LABEL_LOSS.test(name) && /(mse|l1|huber)_loss$/.test(name)) return undefined;
    const cuts = inputs.map((value) => (perExample.includes(value) ? 0 : null));
    if (args.reduction === "none") return { inputs: cuts, outputs: [0] };
    const combine = args.reduction === "sum" ? "total" : LABEL_LOSS.test(name) ? "labels" : "mean";
    return { inputs: cuts, outputs: [null], combine };
  }

  /** For operators that DTensor would gather for, and that are common in models. */
  private perExampleLayout({ applied: { call }, result }: Operation, inputs: readonly Value[]): Layout | undefined {
    const { name, args } = call;
    const [{ shape }] = inputs;
    const isBatch = (value: Value): boolean => this.batchDims(value).join() === "0" && value.shape[0] === shape[0];
    if (!valuesIn(result).every(isBatch) || !isBatch(inputs[0])) return undefined;
    if (name === "index" && (args.indices as unknown[])[0] === null)
      return inputs.slice(1).some((index) => this.batchDims(index).length > 0)
        ? undefined
        : { inputs: inputs.map((_, at) => (at === 0 ? 0 : null)), outputs: [0] };
    const dims = ["dim", "dims", "source", "destination"].flatMap((key) => (key in args ? [args[key]] : []));
    const spares = (given: unknown): boolean =>
      [given].flat().length > 0 && [given].flat().every((dim) => typeof dim === "number" && dim % shape.length !== 0);
    const keepsRank = name !== "repeat" || (result as Value).shape.length === shape.length;
    const fits = PER_EXAMPLE.has(name) && inputs.every(isBatch) && dims.every(spares) && keepsRank;
    return fits ? { inputs: inputs.map(() => 0), outputs: [0] } : undefined;
  }

  private operationLayout(step: Operation, inputs: readonly Value[], lead: number): Layout | undefined {
    const { name, params } = step.record;
    const dim = this.naturalCut(inputs[lead]) as number;
    if (LIKE.test(name)) return { inputs: [dim], outputs: [dim] };
    if ("reduction" in params) return this.lossLayout(step, inputs);
    const rule = ruleFor(step.applied.call);
    if (!rule) return this.perExampleLayout(step, inputs);
    const strategy = rule.follow(lead, new Shard(dim), this.size, []);
    if (!strategy || [...strategy.inputs, ...strategy.outputs].some(isInterleaved)) return undefined;
    const layout = { inputs: strategy.inputs.map(cutOf), outputs: strategy.outputs.map(cutOf) };
    if (!strategy.outputs.some((placement) => placement.is_partial())) return layout;
    if (strategy.inputs.some((placement) => placement.is_partial())) return undefined;
    if (name === "mean") return { ...layout, combine: "mean" };
    return SUMMING.test(name) ? { ...layout, combine: "total" } : undefined;
  }

  /** PyTorch's own code runs inside a layer, so nothing can be exchanged there. */
  private layerLayout({ module, args, inside, result }: ModuleCall, inputs: readonly Value[]): Layout | undefined {
    const cuts = inputs.map((value) => this.naturalCut(value));
    if (isBatchNorm(module)) return cuts[0] === 0 ? { inputs: cuts, outputs: [0] } : undefined;
    const dim = Reflect.get(module, "batch_first") ? 0 : 1;
    if (module instanceof nn.MultiheadAttention) {
      // The masks and the attention weights always have the batch first.
      const fits =
        valuesIn(args.slice(0, 3)).length === 3 &&
        inputs.every(({ shape }, at) => (at < 3 ? shape.length === 3 && cuts[at] === dim : !cuts[at]));
      return fits ? { inputs: cuts, outputs: [dim, 0] } : undefined;
    }
    if ([nn.RNN, nn.LSTM, nn.GRU].some((kind) => module instanceof kind)) {
      const dims = (values: readonly Value[]): Cut[] => values.map((_, at) => (at === 0 ? dim : 1));
      const fits = inputs[0].shape.length === 3 && cuts.join() === dims(inputs).join();
      return fits ? { inputs: cuts, outputs: dims(valuesIn(result)) } : undefined;
    }
    const shards = new Map<Tensor, Placement>();
    cuts.forEach((cut, at) => cut !== null && shards.set(inputs[at].tensor, new Shard(cut)));
    for (const { call, results } of inside?.operators ?? []) {
      const lead = call.tensors.findIndex((tensor) => shards.get(tensor) instanceof Shard);
      if (lead < 0) continue;
      const strategy = ruleFor(call)?.follow(lead, shards.get(call.tensors[lead]) as Shard, this.size, []);
      const agrees = (placement: Placement, at: number): boolean =>
        placement instanceof Shard
          ? String(placement) === String(shards.get(call.tensors[at]))
          : placement.is_replicate() && !shards.has(call.tensors[at]);
      if (!strategy?.inputs.every(agrees) || !strategy.outputs.every((each) => each instanceof Shard)) return undefined;
      results.forEach((tensor, at) => shards.set(tensor, strategy.outputs[at]));
    }
    const outputs = (inside?.results ?? []).map((tensor) => shards.get(tensor));
    return outputs.some(isInterleaved) ? undefined : { inputs: cuts, outputs: outputs.map(cutOf) };
  }

  /** A new tensor with the batch among its sizes is made at the size of the rank's part. */
  private factoryLayout(step: Item, inputs: readonly Value[], [made]: readonly Value[]): Layout | undefined {
    if (step.kind !== "operation" || !UNIFORM.test(step.record.name)) return undefined;
    const isTemplate = step.record.name.startsWith("new_");
    if (!isTemplate && inputs.some((value) => this.batchDims(value).length > 0)) return undefined;
    const dim = this.naturalCut(made);
    if (dim === null && !isTemplate) return undefined;
    return { inputs: inputs.map((value) => this.cutOf(value)), outputs: [dim] };
  }

  /** Undefined where each rank has to run the step on whole tensors. */
  private layoutOf(step: Item, inputs: readonly Value[], outputs: readonly Value[]): Layout | undefined {
    const factory = this.factoryLayout(step, inputs, outputs);
    if (factory) return factory;
    const cutAlready = inputs.findIndex((value) => this.cutOf(value) !== null);
    const lead = cutAlready >= 0 ? cutAlready : inputs.findIndex((value) => this.naturalCut(value) !== null);
    // A write to a part of a whole tensor, or through a view of that part, would leave the ranks' copies unequal.
    const aliased = inputs.filter(({ tensor }) => outputs.some((output) => output.tensor.storage === tensor.storage));
    if (
      lead < 0 ||
      [...aliased, ...writtenBy(step)].some((value) => this.cutOf(value) === null && this.batchDims(value).length > 0)
    )
      return undefined;
    const layout =
      step.kind === "operation" ? this.operationLayout(step, inputs, lead) : this.layerLayout(step, inputs);
    if (!layout || (layout.combine && cutAlready < 0)) return undefined;
    const canHave = (value: Value, at: number): boolean => {
      const dim = layout.inputs[at];
      if (dim !== layout.inputs[inputs.indexOf(value)]) return false;
      if (dim === null) return !writtenBy(step).includes(value) || this.cutOf(value) === null;
      return (this.cutOf(value) ?? dim) === dim && this.divides(value, dim);
    };
    const canGive = (value: Value, at: number): boolean => {
      const dim = layout.outputs[at];
      return dim === null || this.divides(value, dim);
    };
    // Among its sizes, the whole batch could not be told from the part.
    const isAmbiguous =
      this.sizesOf(step).length > 0 &&
      [...inputs, ...outputs].some((value, at) =>
        this.batchDims(value).some((dim) => dim !== [...layout.inputs, ...layout.outputs][at]),
      );
    return inputs.every(canHave) && outputs.every(canGive) && !isAmbiguous ? layout : undefined;
  }

  /** Its arguments that give sizes or positions, and follow those of the example. */
  private sizesOf(sampled: Item): unknown[] {
    const step = this.trace.steps[this.sample.steps.indexOf(sampled)];
    const args =
      step.kind === "module"
        ? step.args
        : Object.entries(step.args).flatMap(([name, arg]) =>
            /^(size|int)s?$/.test(step.record.params[name].kind) ? [arg] : [],
          );
    return leavesOf(args).filter((leaf) => leaf instanceof Varying);
  }

  private place(step: Item, sampled: Item): void {
    const [inputs, outputs] = [valuesIn(step.args), valuesIn(step.result)];
    const layout = this.layoutOf(sampled, valuesIn(sampled.args), valuesIn(sampled.result));
    const moves = new Map<Value, { kind: "gather" | "own"; dim: number }>();
    inputs.forEach((value, at) => {
      const [has, needs] = [this.cutOf(value), layout?.inputs[at] ?? null];
      if (has !== null && needs === null) moves.set(value, { kind: "gather", dim: has });
      else if (has === null && needs !== null) moves.set(value, { kind: "own", dim: needs });
    });

    const written = writtenBy(step);
    const view = written.map(({ tensor }) => this.detached.get(tensor.storage)).find(Boolean);
    if (view) throw new FixedSize(`${nameOf(step)} writes to a tensor that ${nameOf(view)} views across the examples`);
    const writesBack = written.find((value) => moves.has(value));
    if (writesBack && (written.length > 1 || outputs[0] !== writesBack || nameOf(step).startsWith("index_assign_")))
      throw new FixedSize(`${nameOf(step)} writes across the examples of the batch`);
    for (const { tensor } of moves.keys())
      if (!writesBack && outputs.some((output) => output.tensor.storage === tensor.storage))
        this.detached.set(tensor.storage, step);

    outputs.forEach((value, at) => {
      const dim = layout?.outputs[at] ?? null;
      if (dim !== null && !inputs.includes(value)) this.cuts.set(value.id, dim);
    });
    const isOwn = layout && [...layout.outputs, ...(layout.combine ? layout.inputs : [])].some((dim) => dim !== null);
    const ownSizes = isOwn ? this.sizesOf(sampled) : [];
    for (const leaf of leavesOf(step.args))
      if (leaf instanceof Varying && !ownSizes.includes(leaf)) this.wholeNumbers.add(leaf);
    if (moves.size > 0 || layout?.combine) this.exchanges.set(step, { moves, combine: layout?.combine, writesBack });

    if (step.kind !== "module" || !isBatchNorm(step.module)) return;
    if (this.batchNorms.get(step.module) === !layout)
      throw new FixedSize(`one ${nameOf(step)} is called both on the batch and on something else`);
    this.batchNorms.set(step.module, layout !== undefined);
  }
}

const dimArgument = (dim: number): string => (dim === 0 ? "" : `, ${dim}`);

/** An argument's source, as the step needs it. */
export function printMoved(exchange: Exchange | undefined, value: Value, text: string): string {
  const move = exchange?.moves.get(value);
  return move ? `ranks.${move.kind}(${text}${dimArgument(move.dim)})` : text;
}

/** A step's source, with what follows it. `print` gives a value as it is. */
export function printCombined(exchange: Exchange | undefined, text: string, print: (value: Value) => string): string {
  const { combine, writesBack, moves } = exchange ?? {};
  if (writesBack)
    return `${print(writesBack)}.copy_(ranks.own(${text}${dimArgument(moves?.get(writesBack)?.dim ?? 0)}))`;
  if (combine === "labels") return `ranks${text.slice("F".length)}`;
  return combine ? `ranks.${combine}(${text})` : text;
}
