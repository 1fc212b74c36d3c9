/** Whole Jacobians: one vjp or one jvp, batched over the unit vectors. */
import { leavesOf } from "../../core/tree.ts";
import type { Randomness } from "../../host/index.ts";
import { arange } from "../tensor/generated/torch.ts";
import { keywords, type Tensor } from "../tensor/index.ts";
import {
  type Argnums,
  type Aux,
  chooseArguments,
  type Chosen,
  type First,
  floatLeaves,
  type GradOptions,
  pushCall,
  recordCall,
} from "./derivatives.ts";
import { type AnyFunction, asTemporaries, checkFunction, freeingTemporaries, mapTensors } from "./transform.ts";
import { callBatched, checkBatchOptions, type VmapOptions } from "./vmap.ts";

/** Where each tensor's elements begin among those of all, and last of all their number. */
const startsOf = (tensors: readonly Tensor[]): number[] =>
  tensors.reduce((starts, tensor) => [...starts, starts[starts.length - 1] + tensor.numel()], [0]);

/** Maps `fn` over the unit vectors of the space that `like` spans. Each is made when it is needed, from its number. */
function overBasis(name: string, like: Tensor[], fn: (vector: Tensor[]) => unknown, options: VmapOptions): unknown {
  const starts = startsOf(like);
  const count = (start: number, end: number): Tensor => arange(start, end, { dtype: "int32", device: like[0].device });
  const partOf = ({ shape, dtype }: Tensor, at: number, number: Tensor): Tensor =>
    count(starts[at], starts[at + 1])
      .view(shape)
      .eq(number)
      .type(dtype);
  const run = (number: Tensor): unknown => fn(asTemporaries(() => like.map((each, at) => partOf(each, at, number))));
  return callBatched(name, run, [asTemporaries(() => count(0, starts[like.length]))], options);
}

/** The output's tree, with the primals' tree at each of its leaves. */
function assemble(output: unknown, primals: unknown, block: (row: number, column: number) => Tensor): unknown {
  return mapTensors(output, ({ shape }, row) =>
    mapTensors(primals, (input, column) => asTemporaries(() => block(row, column).reshape([...shape, ...input.shape]))),
  );
}

type Blocks<R, P> = R extends Tensor ? P : { -readonly [K in keyof R]: Blocks<R[K], P> };
type Jacobian<A extends unknown[], R, N extends Argnums, H extends boolean> = (
  ...args: A
) => H extends true ? [Blocks<First<R>, Chosen<A, N>>, Aux<R>] : Blocks<R, Chosen<A, N>>;

type ReverseOptions<N extends Argnums = Argnums, H extends boolean = boolean> = GradOptions<N, H> & {
  chunk_size?: number | null;
};
type ForwardOptions<N extends Argnums = Argnums, H extends boolean = boolean> = GradOptions<N, H> & {
  randomness?: Randomness;
};

const NAMES = ["argnums", "has_aux"] as const;

/** The Jacobian, row by row in reverse mode: the better choice for fewer outputs than inputs. */
export function jacrev<A extends unknown[], R, const N extends Argnums = 0, H extends boolean = false>(
  fn: (...args: A) => R,
  options?: N | ReverseOptions<N, H>,
): Jacobian<A, R, N, H>;
export function jacrev(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  checkFunction("jacrev", fn);
  const { argnums, has_aux, ...batching } = keywords<ReverseOptions>("jacrev", [...NAMES, "chunk_size"], rest);
  checkBatchOptions("jacrev", batching);
  return (...args) =>
    freeingTemporaries(() => {
      const [primals, call] = chooseArguments("jacrev", fn, args, argnums);
      const { output, aux, pull } = recordCall("jacrev", call, primals, has_aux);
      const outputs = leavesOf(output) as Tensor[];
      const starts = startsOf(outputs);
      const columns = leavesOf(asTemporaries(() => overBasis("jacrev", outputs, pull, batching))) as Tensor[];
      const jacobian = assemble(output, primals, (row, column) =>
        columns[column].narrow(0, starts[row], outputs[row].numel()),
      );
      return has_aux ? [jacobian, aux] : jacobian;
    });
}

/** The Jacobian, column by column in forward mode: the better choice for fewer inputs than outputs. */
export function jacfwd<A extends unknown[], R, const N extends Argnums = 0, H extends boolean = false>(
  fn: (...args: A) => R,
  options?: N | ForwardOptions<N, H>,
): Jacobian<A, R, N, H>;
export function jacfwd(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  checkFunction("jacfwd", fn);
  const { argnums, has_aux, randomness } = keywords<ForwardOptions>("jacfwd", [...NAMES, "randomness"], rest);
  checkBatchOptions("jacfwd", { randomness });
  return (...args) =>
    freeingTemporaries(() => {
      const [primals, call] = chooseArguments("jacfwd", fn, args, argnums);
      const inputs = floatLeaves("jacfwd", "the inputs", primals);
      const starts = startsOf(inputs);
      const push = (tangents: Tensor[]): unknown[] => pushCall("jacfwd", call, primals, tangents, { has_aux });
      // Unless each column draws its own random numbers, only the tangents differ among them.
      const shared = randomness === "different" ? 0 : null;
      const out_dims = has_aux ? [shared, -1, shared] : [shared, -1];
      const results = overBasis("jacfwd", inputs, push, { randomness, out_dims }) as unknown[];
      const single = (tree: unknown): unknown =>
        shared === null ? tree : mapTensors(tree, (leaf) => leaf.select(0, 0));
      const rows = leavesOf(results[1]) as Tensor[];
      const jacobian = assemble(single(results[0]), primals, (row, column) =>
        rows[row].narrow(-1, starts[column], inputs[column].numel()),
      );
      return has_aux ? [jacobian, single(results[2])] : jacobian;
    });
}

/** The second derivatives, by forward mode over reverse mode. */
export function hessian<A extends unknown[], R, const N extends Argnums = 0>(
  fn: (...args: A) => R,
  options?: N | { argnums?: N },
): (...args: A) => Blocks<Blocks<R, Chosen<A, N>>, Chosen<A, N>>;
export function hessian(fn: AnyFunction, ...rest: unknown[]): AnyFunction {
  checkFunction("hessian", fn);
  const { argnums } = keywords<{ argnums: Argnums }>("hessian", ["argnums"], rest);
  return jacfwd(jacrev(fn, { argnums }), { argnums });
}
