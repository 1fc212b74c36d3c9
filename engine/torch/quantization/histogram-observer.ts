import { ELEMENT_BYTES } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { type Call, defineSignature } from "../../core/signature.ts";
import * as torch from "../tensor/generated/torch.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import { uniform, UniformQuantizationObserverBase } from "./observers.ts";
import { storedDType } from "./schemes.ts";

const errorOfRanges =
  operator<(histogram: Tensor, first: Tensor, last: Tensor, levels: number) => Tensor>("histogram_quantization_error");

/** When the range grows, each old bin moves to the new ones in this many parts. */
const PARTS = 16;
/** The search gives up the tails in steps of this share of all values. */
const STEPS = 100_000;

/** As `histc` counts, with bounds that stay on the device. */
function binOf(values: Tensor, min: Tensor, max: Tensor, bins: number): Tensor {
  const position = values.sub(min).mul(bins).div(max.sub(min));
  const inside = position.nan_to_num(bins / 2).clamp(0, bins - 1);
  return inside.int();
}

/**
 * The ever narrower ranges of bins that PyTorch's search tries, after the whole one. Its loop moves whichever end
 * would jump further, the upper one at a tie. That orders the moves by the shortest jump that each end has made so
 * far, so a sort gives the same sequence without a read by the host.
 */
function candidateRanges(histogram: Tensor): { first: Tensor; last: Tensor; isTried: Tensor } {
  const { device } = histogram;
  const bins = histogram.size(0);
  const below = histogram.cumsum(0);
  const dtype = device === "cpu" ? "float64" : "float32";
  const total = histogram.sum().to(dtype);
  const shares = torch.arange(1, STEPS + 1, { device, dtype }).div(STEPS);
  const lower = torch.searchsorted(below, shares.narrow(0, 0, Math.min(bins, STEPS)).mul(total).float());
  const tails = shares.neg().add(1).mul(total).float();
  // The upper end is counted from the top, so that both ends move forward.
  const upper = torch.searchsorted(below, tails, { right: true }).neg().add(bins);
  const ranks = [upper, lower].map((end, side) => {
    const places = end.clamp_max(bins - 1);
    const jumps = places.diff({ prepend: places.new_zeros([1]) });
    const shortest = jumps.cummin(0).values;
    // The lower end never wins with a jump of 0, and so stops at its first.
    const rank = torch.where((side === 0 ? jumps : shortest).gt(0), shortest, -1);
    return places.new_full([bins], -1).scatter_reduce(0, places, rank, "amax");
  });
  const order = torch.cat(ranks).sort({ descending: true, stable: true });
  const [moves, exists] = [order.indices, order.values.ge(0)].map((x) => x.narrow(0, 0, bins));
  const isLower = moves.ge(bins);
  const reached = (places: Tensor): Tensor => torch.cat([places.new_zeros([1]), places]).cummax(0).values;
  const starts = reached(torch.where(isLower, moves.sub(bins), 0));
  const fromTop = reached(torch.where(isLower, 0, moves));
  const ends = fromTop.neg().add(bins - 1);
  // An end stops where it meets the other.
  const first = starts.minimum(torch.cat([ends.narrow(0, 0, 1), ends.narrow(0, 0, bins)]));
  return { first, last: ends.maximum(first), isTried: exists.logical_and(starts.lt(ends).narrow(0, 0, bins)) };
}

const signature = defineSignature((bins = 2048, ...rest: Parameters<typeof uniform>) => ({
  bins,
  ...uniform(...rest),
}));

/** Keeps a histogram, and leaves out as much of its tails as lowers the squared error. It skips infinities and NaN. */
export class HistogramObserver extends UniformQuantizationObserverBase {
  declare readonly bins: number;
  declare histogram: Tensor;

  constructor(...args: Call<typeof signature>) {
    super(signature, args);
    check(Number.isInteger(this.bins) && this.bins > 0, () => `HistogramObserver: cannot have ${this.bins} bins`);
    this.register_buffer("histogram", torch.zeros([this.bins]));
  }

  protected override start(input: Tensor): void {
    super.start(input);
    this.register_buffer("histogram", torch.zeros([this.bins], { device: input.device }));
  }

  protected override observe(input: Tensor): void {
    const { bins, min_val, max_val, histogram } = this;
    const { device } = input;
    const values = input.flatten();
    const isFinite = values.isfinite();
    const min = min_val.minimum(torch.where(isFinite, values, Infinity).amin());
    const max = max_val.maximum(torch.where(isFinite, values, -Infinity).amax());
    const counts = torch.zeros([bins], { device, dtype: "int32" });
    counts.index_add_(0, binOf(values, min, max, bins), isFinite.int());

    const width = max_val.sub(min_val).div(bins * PARTS);
    const places = torch.arange(bins * PARTS, { device }).add(0.5);
    const centres = places.mul(width).add(min_val);
    const parts = histogram.div(PARTS).unsqueeze(1).expand(bins, PARTS).flatten();
    const moved = torch.zeros_like(histogram).index_add_(0, binOf(centres, min, max, bins), parts);
    histogram.copy_(moved.add(counts));
    min_val.copy_(min);
    max_val.copy_(max);
  }

  protected override bounds(): [Tensor, Tensor] {
    const { bins, min_val, max_val, histogram } = this;
    const { first, last, isTried } = candidateRanges(histogram);
    const levels = Math.min(2 ** (8 * ELEMENT_BYTES[storedDType("HistogramObserver", this.dtype)]), 2 ** 24);
    const errors = errorOfRanges(histogram, first.narrow(0, 1, bins), last.narrow(0, 1, bins), levels);
    // The search ends before the first range that is worse than the one before it.
    const changes = errors.diff({ prepend: errors.narrow(0, 0, 1) });
    const goesOn = changes.le(0).logical_and(isTried);
    const taken = goesOn.int().cummin(0).values.sum().view(1);
    const width = max_val.sub(min_val).div(bins);
    const edge = (bin: Tensor): Tensor => min_val.add(width.mul(bin.index_select(0, taken)));
    return [edge(first), edge(last.add(1))];
  }
}
