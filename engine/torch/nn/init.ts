/** `nn.init`. Each function fills a tensor in place, out of autograd's sight, and returns it. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { type Call, defineSignature, type Signature, withSignature } from "../../core/signature.ts";
import type { Generator } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { isSkippingInit } from "./skip-init.ts";
import * as torch from "../tensor/generated/torch.ts";
import { isTensor, temporaries, tensor as fromData, type Tensor } from "../tensor/index.ts";

function filler<S extends (tensor: Tensor, ...rest: never[]) => { tensor: Tensor }>(
  name: string,
  signature: S,
  fill: (args: ReturnType<S>) => unknown,
): (...args: Call<S>) => Tensor {
  return withSignature(`nn.init.${name}`, signature as S & Signature, (args) => {
    check(isTensor(args.tensor), `nn.init.${name}: the first argument must be a tensor, such as layer.weight`);
    if (!isSkippingInit()) withModes({ grad: false }, () => fill(args));
    return args.tensor;
  });
}

const FIXED_GAINS: Readonly<Record<string, number>> = { sigmoid: 1, tanh: 5 / 3, relu: Math.SQRT2, selu: 3 / 4 };

/** The factor that keeps the variance steady through a nonlinearity. `param` is leaky_relu's slope. */
export function calculate_gain(nonlinearity: string, param: number | null = null): number {
  if (/^(linear|conv(_transpose)?[123]d)$/.test(nonlinearity)) return 1;
  if (nonlinearity === "leaky_relu") return Math.sqrt(2 / (1 + (param ?? 0.01) ** 2));
  check(Object.hasOwn(FIXED_GAINS, nonlinearity), () => `there is no gain for the nonlinearity "${nonlinearity}"`);
  return FIXED_GAINS[nonlinearity];
}

export function _calculate_fan_in_and_fan_out({ shape }: Tensor): [fan_in: number, fan_out: number] {
  check(shape.length >= 2, () => `a tensor of shape [${shape.join(", ")}] has no fan in and fan out`);
  const field = shape.slice(2).reduce((count, size) => count * size, 1);
  return [shape[1] * field, shape[0] * field];
}

type Source = Generator | null;

export const uniform_ = filler(
  "uniform_",
  (tensor: Tensor, a = 0, b = 1, generator: Source = null) => ({ tensor, a, b, generator }),
  ({ tensor, a, b, generator }) => tensor.uniform_(a, b, { generator }),
);

export const normal_ = filler(
  "normal_",
  (tensor: Tensor, mean = 0, std = 1, generator: Source = null) => ({ tensor, mean, std, generator }),
  ({ tensor, mean, std, generator }) => tensor.normal_(mean, std, { generator }),
);

/** A normal distribution that is cut off at `a` and `b`. */
export const trunc_normal_ = filler(
  "trunc_normal_",
  (tensor: Tensor, mean = 0, std = 1, a = -2, b = 2, generator: Source = null) => ({
    tensor,
    mean,
    std,
    a,
    b,
    generator,
  }),
  ({ tensor, mean, std, a, b, generator }) => {
    check(std > 0 && a < b, "nn.init.trunc_normal_ needs a positive std, and a below b");
    // Uniform between the bounds' error functions, and back through its inverse.
    const scale = std * Math.SQRT2;
    const [low, high] = hostNumbers(fromData(Float64Array.of(a, b), { device: "cpu" }).sub(mean).div(scale).erf());
    const inside = 1 - 2 ** -24;
    const drawn = tensor.new_empty(tensor.shape, { dtype: "float32" }).uniform_(low, high, { generator });
    tensor.copy_(drawn.clamp_(-inside, inside).erfinv_().mul_(scale).add_(mean).clamp_(a, b));
  },
);

export const constant_ = filler(
  "constant_",
  (tensor: Tensor, val: number) => ({ tensor, val }),
  ({ tensor, val }) => tensor.fill_(val),
);
export const ones_ = (tensor: Tensor): Tensor => constant_(tensor, 1);
export const zeros_ = (tensor: Tensor): Tensor => constant_(tensor, 0);

export const eye_ = filler(
  "eye_",
  (tensor: Tensor) => ({ tensor }),
  ({ tensor }) => {
    check(tensor.ndim === 2, "nn.init.eye_ needs a matrix");
    tensor.zero_().diagonal().fill_(1);
  },
);

/** Makes a convolution's filters pass each channel through unchanged. */
export const dirac_ = filler(
  "dirac_",
  (tensor: Tensor, groups = 1) => ({ tensor, groups }),
  ({ tensor, groups }) => {
    check(tensor.ndim >= 3 && tensor.ndim <= 5, "nn.init.dirac_ needs a tensor of 3 to 5 dimensions");
    const centers = tensor.shape.slice(2).reduce((rest, size) => rest.select(2, size >> 1), tensor.zero_());
    centers.unflatten(0, [groups, -1]).diagonal(0, 1, 2).fill_(1);
  },
);

type Filled = { tensor: Tensor; generator: Source };

const uniformly = ({ tensor, generator }: Filled, std: number): Tensor =>
  tensor.uniform_(-Math.sqrt(3) * std, Math.sqrt(3) * std, { generator });
const normally = ({ tensor, generator }: Filled, std: number): Tensor => tensor.normal_(0, std, { generator });

const xavier = defineSignature((tensor: Tensor, gain = 1, generator: Source = null) => ({ tensor, gain, generator }));

function xavierSpread({ tensor, gain }: ReturnType<typeof xavier>): number {
  const [fanIn, fanOut] = _calculate_fan_in_and_fan_out(tensor);
  return gain * Math.sqrt(2 / (fanIn + fanOut || 1));
}

const kaiming = defineSignature(
  (
    tensor: Tensor,
    a = 0,
    mode: "fan_in" | "fan_out" = "fan_in",
    nonlinearity = "leaky_relu",
    generator: Source = null,
  ) => ({ tensor, a, mode, nonlinearity, generator }),
);

function kaimingSpread({ tensor, a, mode, nonlinearity }: ReturnType<typeof kaiming>): number {
  check(mode === "fan_in" || mode === "fan_out", () => `mode must be "fan_in" or "fan_out", not "${mode}"`);
  const [fanIn, fanOut] = _calculate_fan_in_and_fan_out(tensor);
  return calculate_gain(nonlinearity, a) / Math.sqrt((mode === "fan_in" ? fanIn : fanOut) || 1);
}

export const xavier_uniform_ = filler("xavier_uniform_", xavier, (args) => uniformly(args, xavierSpread(args)));
export const xavier_normal_ = filler("xavier_normal_", xavier, (args) => normally(args, xavierSpread(args)));
export const kaiming_uniform_ = filler("kaiming_uniform_", kaiming, (args) => uniformly(args, kaimingSpread(args)));
export const kaiming_normal_ = filler("kaiming_normal_", kaiming, (args) => normally(args, kaimingSpread(args)));

/** Orthonormal rows, or columns if there are fewer of those, times `gain`. */
export const orthogonal_ = filler(
  "orthogonal_",
  (tensor: Tensor, gain = 1, generator: Source = null) => ({ tensor, gain, generator }),
  ({ tensor, gain, generator }) => {
    check(tensor.ndim >= 2, "nn.init.orthogonal_ needs a tensor of at least 2 dimensions");
    if (tensor.numel() === 0) return;
    const [rows, columns] = [tensor.shape[0], tensor.numel() / tensor.shape[0]];
    const [count, length] = [Math.min(rows, columns), Math.max(rows, columns)];
    const dtype = tensor.dtype === "float64" ? "float64" : "float32";
    const basis = torch.zeros([count, length], { dtype, device: tensor.device });
    // Gram-Schmidt, with each projection made twice, which keeps it orthogonal to rounding error.
    for (const index of range(count)) {
      temporaries(() => {
        let row = torch.randn([length], { dtype, device: tensor.device, generator });
        for (let pass = 0; pass < 2; pass++) row = row.sub(basis.matmul(row).matmul(basis));
        basis.select(0, index).copy_(row.div(row.square().sum().sqrt()));
      });
    }
    tensor.copy_((rows <= columns ? basis : basis.t()).mul(gain).reshape(tensor.shape));
  },
);

/** Normal values, with the share `sparsity` of each column set to zero. */
export const sparse_ = filler(
  "sparse_",
  (tensor: Tensor, sparsity: number, std = 0.01, generator: Source = null) => ({ tensor, sparsity, std, generator }),
  ({ tensor, sparsity, std, generator }) => {
    check(tensor.ndim === 2, "nn.init.sparse_ needs a matrix");
    const ranks = torch.rand(tensor.shape, { device: tensor.device, generator }).argsort(0);
    tensor.normal_(0, std, { generator }).masked_fill_(ranks.lt(Math.ceil(sparsity * tensor.shape[0])), 0);
  },
);
