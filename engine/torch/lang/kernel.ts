import {
  type BodyArguments,
  checkThreads,
  type Constant,
  Definition,
  type Signature,
} from "../../backend/lang/definition.ts";
import { optionsOf } from "../../backend/lang/trace.ts";
import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { tracedState } from "../../host/index.ts";
import type { BlockProgram } from "../../ir/block.ts";
import { numberOfProgram } from "../../ops/prims/index.ts";
import { describeValue, operator, Tensor } from "../tensor/index.ts";

/** What a launch passes for each parameter. */
export type LaunchArguments<S extends Signature> = {
  readonly [Name in keyof S]: S[Name] extends "pointer"
    ? Tensor
    : S[Name] extends "bool" | "constexpr"
      ? Constant
      : S[Name] extends "int64"
        ? number | bigint
        : number;
};

/** How many programs run along each of up to three axes, or a function that works that out from the arguments. */
export type Grid<S extends Signature> =
  | readonly number[]
  | ((args: { readonly [Name in keyof S]: S[Name] extends "pointer" ? Tensor : number }) => readonly number[]);

export interface KernelOptions {
  /** How many GPU threads share one program: a power of two, 128 by default. The CPU ignores it. */
  readonly threads?: number;
}

const DEFAULT_THREADS = 128;
const INT32_LIMIT = 2 ** 31;
const runBlockKernel = operator("_block_kernel");

const ACCEPTED: Readonly<Record<Signature[string], [description: string, test: (value: unknown) => boolean]>> = {
  pointer: ["a tensor", (value) => value instanceof Tensor],
  constexpr: ["a number or a boolean", (value) => typeof value === "number" || typeof value === "boolean"],
  bool: ["true or false", (value) => typeof value === "boolean" || value === 0 || value === 1],
  int32: ["a whole number that fits in int32", (value) => typeof value === "number" && (value | 0) === value],
  int64: ["a whole number or a bigint", (value) => typeof value === "bigint" || Number.isSafeInteger(value)],
  float32: ["a number", (value) => typeof value === "number"],
  float64: ["a number", (value) => typeof value === "number"],
};

const overlap = (a: Tensor, b: Tensor): boolean =>
  a.storage === b.storage && a.offset < b.offset + b.numel() && b.offset < a.offset + a.numel();

/** A launch whose arguments have been checked. */
export interface PreparedLaunch {
  readonly program: BlockProgram;
  readonly tensors: readonly Tensor[];
  run(tensors: readonly Tensor[]): void;
}

export class Kernel<S extends Signature = Signature> {
  /** @internal */
  constructor(
    /** @internal */
    readonly definition: Definition<S>,
    private readonly threads: number,
  ) {}

  get name(): string {
    return this.definition.name;
  }

  /**
   * Runs one program for each point of the grid, on the tensors' device. Tensors must be contiguous; those that the
   * kernel stores to are changed in place, unseen by autograd. It returns at once, and works inside `torch.compile`.
   */
  launch(grid: Grid<S>, args: LaunchArguments<S>, options?: KernelOptions): void {
    const { tensors, run } = this.prepare(grid, args, options);
    run(tensors);
  }

  /** @internal */
  prepare(grid: Grid<S>, args: LaunchArguments<S>, options?: KernelOptions): PreparedLaunch {
    const { definition, name } = this;
    const { threads = this.threads } = optionsOf("launch", options, ["threads"]);
    checkThreads(threads);
    this.checkArguments(args);
    const counts = typeof grid === "function" ? grid(args as Parameters<typeof grid>[0]) : grid;
    const isCount = (count: number): boolean => Number.isInteger(count) && count >= 0;
    check(
      Array.isArray(counts) && counts.length >= 1 && counts.length <= 3 && counts.every(isCount),
      () =>
        `${name}: the grid must be one to three whole numbers, such as [tl.cdiv(n, BLOCK)], but is ${describeValue(counts)}`,
    );
    const programs = counts.reduce((product, count) => product * count, 1);
    check(programs < INT32_LIMIT, () => `${name}: a grid has fewer than 2^31 programs, but this has ${programs}`);

    const valuesOf = <T>(names: readonly string[]): T[] => names.map((each) => args[each] as T);
    const tensors = valuesOf<Tensor>(definition.names.pointers);
    const program = definition.program({
      dtypes: tensors.map(({ dtype }) => dtype),
      constants: valuesOf(definition.names.constants),
      gridRank: counts.length,
      threads,
    });
    this.checkTensors(program, tensors);
    const [sizes, scalars] = [program.sizes, definition.names.scalars].map((names) => valuesOf<number>(names));
    const run = (on: readonly Tensor[]): void => {
      if (programs > 0) runBlockKernel(on, numberOfProgram(program), counts, sizes, scalars);
    };
    return { program, tensors, run };
  }

  private checkArguments(args: LaunchArguments<S>): void {
    const { name, signature } = this.definition;
    const names = this.definition.names.all;
    check(
      isPlainObject(args),
      () => `${name}: launch takes a grid, then the arguments by name: { ${names.join(", ")} }`,
    );
    for (const given of Object.keys(args)) {
      check(given in signature, () => `${name}: unknown argument "${given}"; the parameters are ${names.join(", ")}`);
    }
    for (const each of names) {
      const [description, test] = ACCEPTED[signature[each]];
      check(test(args[each]), () => `${name}: ${each} must be ${description}, but got ${describeValue(args[each])}`);
    }
  }

  private checkTensors({ name, buffers }: BlockProgram, tensors: readonly Tensor[]): void {
    tensors.forEach((tensor, i) => {
      const { device } = tensors[0];
      check(
        !tracedState(tensor),
        () =>
          `${name}: torch.func cannot follow ${buffers[i].name} through a kernel. ` +
          "For grad and vjp, launch it inside tl.differentiable. For vmap, give the grid an axis for the batch",
      );
      check(
        tensor.device === device,
        () => `${name}: ${buffers[i].name} is on ${tensor.device}, but ${buffers[0].name} is on ${device}`,
      );
      check(
        tensor.geometry.contiguous,
        () => `${name}: ${buffers[i].name} is not contiguous: pass ${buffers[i].name}.contiguous()`,
      );
      const rival = tensors.findIndex((other, j) => j < i && buffers[j].access !== "read" && overlap(tensor, other));
      check(
        buffers[i].access === "read" || rival < 0,
        () => `${name}: it stores to both ${buffers[rival].name} and ${buffers[i].name}, which share memory`,
      );
    });
  }
}

/**
 * Defines a block program. The body runs once for each combination of dtypes and `tl.constexpr` values, and records
 * what each program of the grid does.
 *
 * ```ts
 * const double = tl.kernel("double", { x: tl.pointer, n: tl.int32 }, ({ x, n }) => {
 *   const offsets = tl.program_id(0).mul(1024).add(tl.arange(0, 1024));
 *   const mask = offsets.lt(n);
 *   tl.store(x.add(offsets), tl.load(x.add(offsets), { mask }).mul(2), { mask });
 * });
 * double.launch([tl.cdiv(n, 1024)], { x, n });
 * ```
 */
export function kernel<const S extends Signature>(
  name: string,
  signature: S,
  body: (args: BodyArguments<S>) => void,
  options?: KernelOptions,
): Kernel<S> {
  const { threads = DEFAULT_THREADS } = optionsOf("tl.kernel", options, ["threads"]);
  checkThreads(threads);
  return new Kernel(new Definition(name, signature, body), threads);
}
