import {
  type BodyArguments,
  checkThreads,
  type Constant,
  Definition,
  type Signature,
} from "../../backend/lang/definition.ts";
import { JavaScriptTrace } from "../../backend/lang/javascript.ts";
import { optionsOf } from "../../backend/lang/trace.ts";
import { runChecked } from "../../backend/runtime/interpreter/checked-run.ts";
import { memoize } from "../../core/cache.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { fromHost, modes, tracedState } from "../../host/index.ts";
import type { BlockProgram } from "../../ir/block.ts";
import { numberOfProgram } from "../../ops/prims/index.ts";
import { handOut } from "../tensor/blocks.ts";
import { describeValue, operator, temporaries, Tensor } from "../tensor/index.ts";
import { readElements } from "../tensor/reads.ts";
import { type RunStep, withSteps } from "../tensor/scope.ts";
import { windowOf } from "./windows.ts";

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

export interface LaunchOptions {
  /** How many GPU threads share one program: a power of two, 128 by default. The CPU ignores it. */
  readonly threads?: number;
}

export interface KernelOptions extends LaunchOptions {
  /** Accepts tensors that are not contiguous. Offsets then count in memory, by the strides that you pass. */
  readonly strided?: boolean;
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
  a.storage === b.storage &&
  a.geometry.contiguous &&
  b.geometry.contiguous &&
  a.offset < b.offset + b.numel() &&
  b.offset < a.offset + a.numel();

const facts = new WeakMap<BlockProgram, { number: number; prints: boolean; writes: boolean }>();

const factsOf = (program: BlockProgram): NonNullable<ReturnType<typeof facts.get>> =>
  memoize(facts, program, () => ({
    number: numberOfProgram(program),
    prints: program.body.some((each) => each.op === "report" && each.condition === undefined),
    writes: program.buffers.some(({ access }) => access !== "read"),
  }));

/** A launch whose arguments have been checked. */
export interface PreparedLaunch {
  readonly program: BlockProgram;
  readonly tensors: readonly Tensor[];
  readonly grid: readonly number[];
  readonly sizes: readonly number[];
  readonly scalars: readonly (number | bigint)[];
  run(tensors: readonly Tensor[]): void;
}

const isCount = (count: number): boolean => Number.isInteger(count) && count >= 0;

export class Kernel<S extends Signature = Signature> {
  private readonly tests: readonly ((value: unknown) => boolean)[];

  /** @internal */
  constructor(
    /** @internal */
    readonly definition: Definition<S>,
    private readonly threads: number,
    private readonly isStrided = false,
  ) {
    this.tests = Object.values(definition.signature).map((kind) => ACCEPTED[kind][1]);
  }

  get name(): string {
    return this.definition.name;
  }

  /**
   * Runs one program for each point of the grid, on the tensors' device. Those that the kernel stores to are changed in
   * place, unseen by autograd. It returns at once, and works inside `torch.compile`.
   */
  launch(grid: Grid<S>, args: LaunchArguments<S>, options?: LaunchOptions): void {
    const { tensors, run } = this.prepare(grid, args, options);
    run(tensors);
  }

  /**
   * The same, slowly and in JavaScript. It prints what `device_print` is given, checks `device_assert`, and throws at an
   * access outside a tensor or an element that two programs store to, naming the line, the program and the index.
   */
  debug(grid: Grid<S>, args: LaunchArguments<S>, print: (line: string) => void = console.log): Promise<void> {
    modes().capture?.flush("a kernel is being debugged");
    const { program, tensors, ...numbers } = this.prepare(grid, args, undefined, true);
    const isWritten = (at: number): boolean => program.buffers[at].access !== "read";
    const work = async (step: RunStep): Promise<void> => {
      const windows = step(() => tensors.map((tensor, at) => windowOf(tensor, isWritten(at))));
      const read = windows.map(({ window }) =>
        step(() => readElements(window, "a kernel was debugged", (all) => all.slice())),
      );
      const elements = await Promise.all(read);
      runChecked({ ...numbers, program, elements }, print);
      windows.forEach(({ window, writeBack }, at) => {
        if (!isWritten(at)) return;
        step(() => window.detach().copy_(fromHost(elements[at], window.shape, window.dtype, window.storage.device)));
        if (writeBack) step(writeBack);
      });
    };
    return handOut(withSteps({ grad: false, capture: undefined }, work));
  }

  /** @internal */
  prepare(grid: Grid<S>, args: LaunchArguments<S>, options?: LaunchOptions, debugs = false): PreparedLaunch {
    const { definition, name } = this;
    const threads =
      options === undefined ? this.threads : (optionsOf("launch", options, ["threads"]).threads ?? this.threads);
    checkThreads(threads);
    this.checkArguments(args);
    const counts = typeof grid === "function" ? grid(args as Parameters<typeof grid>[0]) : grid;
    check(
      Array.isArray(counts) && counts.length >= 1 && counts.length <= 3 && counts.every(isCount),
      () =>
        `${name}: the grid must be one to three whole numbers, such as [tl.cdiv(n, BLOCK)], but is ${describeValue(counts)}`,
    );
    const programs = counts[0] * (counts[1] ?? 1) * (counts[2] ?? 1);
    check(programs < INT32_LIMIT, () => `${name}: a grid has fewer than 2^31 programs, but this has ${programs}`);

    const valueOf = (each: string): never => args[each] as never;
    const { names } = definition;
    const tensors: Tensor[] = names.pointers.map(valueOf);
    const program = definition.program({
      dtypes: tensors.map(({ dtype }) => dtype),
      constants: names.constants.map(valueOf),
      gridRank: counts.length,
      threads,
      locates: debugs,
    });
    this.checkTensors(program, tensors);
    const { number, prints, writes } = factsOf(program);
    check(debugs || !prints, () => `${name}: device_print needs a checked run: await kernel.debug(grid, args)`);
    const [sizes, scalars] = [names.sizes.map(valueOf), names.scalars.map(valueOf)];
    const launch = (on: readonly Tensor[]): unknown => runBlockKernel(on, number, counts, sizes, scalars);
    const run = (on: readonly Tensor[]): void => {
      if (programs === 0 || !writes) return;
      if (on.every(({ geometry }) => geometry.contiguous)) return void launch(on);
      temporaries(() => {
        const windows = on.map((tensor, at) => windowOf(tensor, program.buffers[at].access !== "read"));
        launch(windows.map(({ window }) => window));
        for (const { writeBack } of windows) writeBack?.();
      });
    };
    return { program, tensors, grid: counts, sizes, scalars, run };
  }

  private checkArguments(args: LaunchArguments<S>): void {
    const { name, signature } = this.definition;
    const names = this.definition.names.all;
    check(
      isPlainObject(args),
      () => `${name}: launch takes a grid, then the arguments by name: { ${names.join(", ")} }`,
    );
    for (const given in args) {
      if (!(given in signature))
        throw new ArgumentError(`${name}: unknown argument "${given}"; the parameters are ${names.join(", ")}`);
    }
    const bad = names.find((each, at) => !this.tests[at](args[each]));
    if (bad)
      throw new ArgumentError(
        `${name}: ${bad} must be ${ACCEPTED[signature[bad]][0]}, but got ${describeValue(args[bad])}`,
      );
  }

  /** What is wrong with one of the tensors, if anything. */
  private faultOf({ buffers }: BlockProgram, tensors: readonly Tensor[], at: number): string | undefined {
    const [tensor, { name, access }] = [tensors[at], buffers[at]];
    if (tensor.storage.provider && tracedState(tensor))
      return `torch.func cannot follow ${name} through a kernel. For grad and vjp, launch it inside tl.differentiable. For vmap, give the grid an axis for the batch`;
    if (tensor.storage.device !== tensors[0].storage.device)
      return `${name} is on ${tensor.device}, but ${buffers[0].name} is on ${tensors[0].device}`;
    if (!tensor.geometry.contiguous && !this.isStrided)
      return `${name} is not contiguous: pass ${name}.contiguous(), or give tl.kernel { strided: true }`;
    for (let other = 0; access !== "read" && other < at; other++)
      if (buffers[other].access !== "read" && overlap(tensor, tensors[other]))
        return `it stores to both ${buffers[other].name} and ${name}, which share memory`;
    return undefined;
  }

  private checkTensors(program: BlockProgram, tensors: readonly Tensor[]): void {
    for (let at = 0; at < tensors.length; at++) {
      const fault = this.faultOf(program, tensors, at);
      if (fault) throw new ArgumentError(`${program.name}: ${fault}`);
    }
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
  const { threads = DEFAULT_THREADS, strided } = optionsOf("tl.kernel", options, ["threads", "strided"]);
  checkThreads(threads);
  return new Kernel(new Definition(name, signature, body, "JavaScript", JavaScriptTrace), threads, strided);
}
