/** `nn.utils.parametrizations`. */
import { check } from "../../core/errors.ts";
import { type Call, defineSignature, bindCall } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { no_grad, Tensor } from "../tensor/index.ts";
import { Module } from "./module.ts";
import { register_parametrization } from "./parametrize.ts";
import { lengthOf, rowAxis, spectralNorm, weightNorm } from "./reparametrize.ts";

function weightOf(callee: string, module: Module, name: string): Tensor {
  const weight: unknown = Reflect.get(module, name);
  check(
    weight instanceof Tensor,
    `${callee}: ${module.constructor.name} has no parameter or buffer "${name}"`,
    "ValueError",
  );
  return weight;
}

class _WeightNorm extends Module {
  constructor(readonly dim: number | null) {
    super();
  }
  override forward(g: Tensor, v: Tensor): Tensor {
    return v.mul(g.div(lengthOf(v, this.dim)));
  }
  right_inverse(weight: Tensor): Tensor[] {
    return [lengthOf(weight, this.dim), weight];
  }
}

/** Splits a weight into a length, `original0`, and a direction, `original1`. */
export function weight_norm<M extends Module>(module: M, ...args: Call<typeof weightNorm>): M {
  const { name, dim } = bindCall("weight_norm", weightNorm, args);
  return register_parametrization(module, name, new _WeightNorm(dim), { unsafe: true });
}

/** PyTorch's count of iterations for the first estimate. */
const FIRST_ITERATIONS = 15;

class _SpectralNorm extends Module {
  declare _u: Tensor;
  declare _v: Tensor;

  constructor(
    weight: Tensor,
    readonly n_power_iterations: number,
    readonly dim: number,
    readonly eps: number,
  ) {
    super();
    if (weight.ndim === 1) return;
    const matrix = this.matrixOf(weight.detach());
    ["_u", "_v"].forEach((name, axis) =>
      this.register_buffer(name, this.unit(matrix.new_empty([matrix.size(axis)]).normal_())),
    );
    this.iterate(matrix, FIRST_ITERATIONS);
  }
  private unit(vector: Tensor): Tensor {
    return F.normalize(vector, { dim: 0, eps: this.eps });
  }
  private matrixOf(weight: Tensor): Tensor {
    return weight.movedim(this.dim, 0).flatten(1);
  }
  private iterate(matrix: Tensor, count: number): void {
    for (let turn = 0; turn < count; turn++)
      no_grad(() => this._v.copy_(this.unit(matrix.H.mv(this._u.copy_(this.unit(matrix.mv(this._v)))))));
  }
  override forward(weight: Tensor): Tensor {
    if (weight.ndim === 1) return this.unit(weight);
    const matrix = this.matrixOf(weight);
    if (this.training) this.iterate(matrix, this.n_power_iterations);
    // Copies, since a second call may come before the backward pass.
    return weight.div(this._u.clone().vdot(matrix.mv(this._v.clone())));
  }
  right_inverse(value: Tensor): Tensor {
    return value;
  }
}

/** Divides a weight by its largest singular value, which each read in training mode estimates better. */
export function spectral_norm<M extends Module>(module: M, ...args: Call<typeof spectralNorm>): M {
  const settings = bindCall("spectral_norm", spectralNorm, args);
  const { name, n_power_iterations: iterations, eps } = settings;
  const weight = weightOf("spectral_norm", module, name);
  const axis = rowAxis(module, weight, settings);
  return register_parametrization(module, name, new _SpectralNorm(weight, iterations, axis, eps));
}

const MAPS = ["matrix_exp", "cayley", "householder"] as const;
type OrthogonalMap = (typeof MAPS)[number];

const identityLike = (x: Tensor, ...sizes: [number, number]): Tensor =>
  torch.eye(...sizes, { dtype: x.dtype, device: x.device });
const diagonalOf = (x: Tensor): Tensor => x.diagonal(0, -2, -1);

/** Runs `apply` on the matrix as a tall one. */
const asTall = (x: Tensor, apply: (tall: Tensor) => Tensor): Tensor =>
  x.size(-2) < x.size(-1) ? apply(x.mT).mT : apply(x);

class _Orthogonal extends Module {
  declare base: Tensor | null | undefined;

  constructor(
    readonly orthogonal_map: OrthogonalMap,
    use_trivialization: boolean,
  ) {
    super();
    if (use_trivialization) this.register_buffer("base", null);
  }

  private mapped(x: Tensor): Tensor {
    const [rows, columns] = x.shape.slice(-2);
    if (this.orthogonal_map === "householder") {
      const reflectors = x.tril(-1);
      const scales = reflectors.square().sum(-2).add(1).reciprocal().mul(2);
      // The diagonal holds the columns' signs.
      return torch.linalg.householder_product(reflectors, scales).mul(diagonalOf(x).int().unsqueeze(-2));
    }
    const lower = torch.constant_pad_nd(x.tril(), [0, rows - columns]);
    const [skew, identity] = [lower.sub(lower.mH), identityLike(x, rows, rows)];
    const square =
      this.orthogonal_map === "cayley"
        ? torch.linalg.solve(identity.sub(skew.div(2)), identity.add(skew.div(2)))
        : torch.linalg.matrix_exp(skew);
    return square.narrow(-1, 0, columns);
  }

  override forward(x: Tensor): Tensor {
    return asTall(x, (tall) => (this.base ? this.base.matmul(this.mapped(tall)) : this.mapped(tall)));
  }

  right_inverse(value: Tensor): Tensor {
    return asTall(value, (tall) => {
      const [rows, columns] = tall.shape.slice(-2);
      if (this.base === undefined) {
        if (this.orthogonal_map !== "householder") return tall;
        const [reflectors, scales] = torch.geqrf(tall);
        diagonalOf(reflectors)
          .sign_()
          .mul_(torch.where(scales.eq(0), -1, 1));
        return reflectors;
      }
      // The value becomes the base, completed to a square, and the parameter one that maps to the identity.
      const filler = tall.new_empty([...tall.shape.slice(0, -1), rows - columns]).normal_();
      const [q, r] = torch.linalg.qr(torch.cat([tall, filler], -1));
      this.base = q.mul(diagonalOf(r).sgn().unsqueeze(-2));
      return identityLike(tall, rows, columns).neg().expand(tall.shape).clone();
    });
  }
}

const orthogonality = defineSignature(
  (name = "weight", orthogonal_map: OrthogonalMap | null = null, use_trivialization = true) => ({
    name,
    orthogonal_map,
    use_trivialization,
  }),
);

/** Keeps a matrix's rows or columns, whichever are fewer, orthonormal. */
export function orthogonal<M extends Module>(module: M, ...args: Call<typeof orthogonality>): M {
  const { name, orthogonal_map, use_trivialization } = bindCall("orthogonal", orthogonality, args);
  const weight = weightOf("orthogonal", module, name);
  check(weight.ndim >= 2, `orthogonal: expected a matrix, but "${name}" has the shape [${weight.shape}]`, "ValueError");
  const map = orthogonal_map ?? (weight.size(-2) === weight.size(-1) ? "matrix_exp" : "householder");
  check(MAPS.includes(map), `orthogonal: orthogonal_map must be one of ${MAPS.join(", ")}`, "ValueError");
  return register_parametrization(module, name, new _Orthogonal(map, use_trivialization), { unsafe: true });
}
