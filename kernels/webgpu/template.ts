import {
  type CompiledShader,
  compileShader,
  dispatchesOf,
  foldGrid,
} from "../../engine/backend/codegen/gpu/dispatch.ts";
import { KernelBuilder } from "../../engine/backend/codegen/gpu/loop-emitter.ts";
import { bufferName } from "../../engine/ir/kernel.ts";
import { type SizeClass, classesOfSizes } from "../../engine/backend/codegen/gpu/size-classes.ts";
import { BoundedCache, memoize } from "../../engine/core/cache.ts";
import type { SharedArray, ThreadBuilder } from "../../engine/ir/thread-builder.ts";
import type { DType } from "../../engine/core/dtype.ts";
import {
  type Kernel,
  type Listing,
  type Operand,
  isRepeatable,
  kernelKey,
  resolveExtent,
} from "../../engine/ir/kernel.ts";
import { loadLanes, storeLanes } from "../../engine/backend/codegen/gpu/memory.ts";
import type { Extent, Index } from "../../engine/ir/loop.ts";
import type { Expr, Facts, ThreadType } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import {
  type Dispatch,
  type GpuCapabilities,
  KEPT_SHADERS,
  type Recipe,
  type Temporary,
} from "../../engine/backend/runtime/webgpu/shader.ts";

export const range = (length: number): number[] => Array.from({ length }, (_, i) => i);
export const roundUp = (value: number, step: number): number => Math.ceil(value / step) * step;
export const nextPowerOfTwo = (value: number): number => 2 ** Math.ceil(Math.log2(Math.max(1, value)));

/** How many words of scratch memory a value takes. */
export const wordsOf = (dtype: DType): number => (dtype === "int64" ? 2 : 1);

export const NATURAL: Facts = { multipleOf: 1, nonNegative: true };
export const ALIGNED: Facts = { multipleOf: 4, nonNegative: true };

const suffixOf = (part: number): string => (part === 0 ? "" : `_of_${part}`);

/** Binds a buffer when it is first used, so that each shader of a kernel stays within the limit on bindings. */
export class TemplateBuilder extends KernelBuilder {
  /** For each binding, its buffer among the kernel's, or the name of a scratch buffer. */
  readonly sources: (number | string)[] = [];
  private readonly bindings = new Map<string, number>();
  private readonly arraysOfParts = new Map<string, SharedArray>();
  private part: { readonly suffix: string; readonly group: Expr; readonly firstRef: number } | undefined;
  private readonly declared = new Map<string, SharedArray>();

  constructor(
    threads: number,
    private readonly source: Kernel,
    classes: readonly SizeClass[],
  ) {
    super(threads, { buffers: [], scalars: source.scalars }, classes);
  }

  /** Builds one of the stages that share this shader. It gets the workgroups from `firstGroup` on. */
  buildPart(number: number, firstGroup: Expr, { firstRef = 0, build }: Stage): void {
    const group = this.let("own_group", e.sub(super.linearGroup, firstGroup), NATURAL);
    this.part = { suffix: suffixOf(number), group, firstRef };
    build(this);
    this.part = undefined;
  }

  override get linearGroup(): Expr {
    return this.part?.group ?? super.linearGroup;
  }

  override parameter(name: string, facts?: Facts): Expr {
    return super.parameter(name + (this.part?.suffix ?? ""), facts);
  }

  /** A workgroup runs one part, so the parts use the same arrays. */
  override shared(hint: string, type: ThreadType, count: number, parts?: number): SharedArray {
    const key = `${hint} ${type} ${parts}`;
    const earlier = this.part?.suffix ? this.arraysOfParts.get(key) : undefined;
    if (earlier) this.reserve(earlier, count);
    else this.arraysOfParts.set(key, super.shared(hint, type, count, parts));
    return this.arraysOfParts.get(key)!;
  }

  override add(statement: Parameters<ThreadBuilder["add"]>[0]): void {
    const { origin } = this;
    this.withOrigin(origin < 0 ? origin : origin + (this.part?.firstRef ?? 0), () => super.add(statement));
  }

  isWritten(position: number): boolean {
    return this.source.buffers[position].access !== "read";
  }

  /** Another `dtype` gives a second view of a buffer that is only read. */
  override bind(position: number, dtype = this.source.buffers[position].dtype): number {
    const { access } = this.source.buffers[position];
    return this.bindOnce(position, bufferName(access, position), dtype, access !== "read");
  }

  scratch(name: string, dtype: DType, access: "read" | "write"): number {
    const own = name + (this.part?.suffix ?? "");
    return this.bindOnce(own, own, dtype, access === "write");
  }

  read(operand: Operand, coordinates: readonly Expr[], mask?: Expr): Expr {
    return loadLanes(this, this.bind(operand.buffer), this.address(operand, coordinates), mask);
  }

  /** Eight float16 elements from a multiple of 8, as the words that hold them. */
  readWords(buffer: number, index: Expr, mask: Expr): Expr {
    const words = this.load(this.bind(buffer, "int32"), e.select(mask, e.shr(index, 1), 0), 4);
    return e.bitcast(e.select(mask, words, 0), "u32");
  }

  /** The same from any element. Those past the first `count` are 0, and are not reached. */
  readShiftedWords(buffer: number, index: Expr, count: Expr, mask: Expr): Expr {
    const first = this.let("first", e.select(mask, index, 0));
    const kept = this.let("kept", e.select(mask, e.min(count, 8), 0));
    const [low, high] = [first, e.add(first, e.max(e.sub(kept, 1), 0))].map((element) =>
      e.bitcast(this.load(this.bind(buffer, "int32"), e.mul(e.shr(element, 3), 4), 4), "u32"),
    );
    return e.call("shifted_halves", "vec4u", low, high, e.and(first, 7), kept);
  }

  /** A workgroup array that is declared once, however many parts of the shader ask for it. */
  sharedOnce(...declaration: Parameters<TemplateBuilder["shared"]>): SharedArray {
    return memoize(this.declared, declaration.join(), () => this.shared(...declaration));
  }

  write(operand: Operand, coordinates: readonly Expr[], value: Expr, mask?: Expr): void {
    storeLanes(this, this.bind(operand.buffer), this.address(operand, coordinates), value, { mask });
  }

  /** Sums the scalar terms apart from the vector ones, which leaves one addition a lane inside a loop. */
  override address(index: Pick<Index, "offset" | "strides">, coordinates: readonly (Expr | undefined)[]): Expr {
    const part = (wide: boolean, offset: Extent): Expr => {
      const strides = index.strides.map((stride, axis) => {
        const coordinate = coordinates[axis];
        return (coordinate !== undefined && e.isVector(coordinate)) === wide ? stride : 0;
      });
      return super.address({ offset, strides }, coordinates);
    };
    return e.add(part(true, 0), part(false, index.offset));
  }

  /** The coordinates of a row-major position, or of four. An aligned ramp stays a ramp if it cannot wrap. */
  unravel(position: Expr, extents: readonly Expr[]): Expr[] {
    if (extents.length <= 1) return extents.map(() => this.let("along", position));
    const last = extents[extents.length - 1];
    if (e.isLiteral(last, 1)) return [...this.unravel(position, extents.slice(0, -1)), e.int(0)];
    const whole = e.isAlignedRamp(position) && e.isMultipleOfFour(last);
    const flat = this.let("flat", whole ? position.x : position);
    // Unsigned division is the cheaper one.
    const quotient = e.convert(e.div(e.convert(flat, "u32"), e.convert(last, "u32")), "i32");
    const outer = this.let("outer", quotient, NATURAL);
    const inner = this.let("inner", e.sub(flat, e.mul(outer, last)), whole ? ALIGNED : NATURAL);
    return [...this.unravel(outer, extents.slice(0, -1)), whole ? e.ramp(inner) : inner];
  }

  /** This workgroup's coordinates in a grid of work. Those past its end return. */
  locate(extents: readonly Expr[], group = this.linearGroup): Expr[] {
    this.if(e.ge(group, e.mul(1, ...extents)), () => this.jump("return"));
    return this.unravel(group, extents);
  }

  private bindOnce(source: number | string, name: string, dtype: DType, writable: boolean): number {
    const key = `${source} ${dtype}`;
    if (!this.bindings.has(key)) {
      this.bindings.set(key, this.buffer(name, dtype, writable));
      this.sources.push(source);
    }
    return this.bindings.get(key)!;
  }
}

export interface Stage {
  readonly label: string;
  /** All that the code depends on, besides the kernel and the classes of its sizes. */
  readonly variant: unknown;
  readonly threads: number;
  readonly workgroups: number;
  readonly parameters?: Readonly<Record<string, number>>;
  /** For each name that the shader gives to `scratch`, what `RecipeBuilder.temporary` returned. */
  readonly scratch?: Readonly<Record<string, number>>;
  /** Where its loop's instructions start among the kernel's. */
  readonly firstRef?: number;
  build(builder: TemplateBuilder): void;
}

/** One dispatch for stages of as many threads that do not depend on each other. Each has a range of the workgroups. */
export function joinStages(stages: readonly Stage[]): Stage {
  const named = (field: "parameters" | "scratch"): Record<string, number> =>
    Object.fromEntries(
      stages.flatMap((stage, part) =>
        Object.entries(stage[field] ?? {}).map(([name, n]) => [name + suffixOf(part), n]),
      ),
    );
  let workgroups = 0;
  const ends = stages.map((stage, part) => [`end${part}`, (workgroups += stage.workgroups)] as const);
  const buildFrom = (builder: TemplateBuilder, part: number, first: Expr): void => {
    const own = (): void => builder.buildPart(part, first, stages[part]);
    if (part === stages.length - 1) return own();
    const end = builder.parameter(ends[part][0]);
    builder.if(e.lt(builder.linearGroup, end), own, () => buildFrom(builder, part + 1, end));
  };
  return {
    label: [...new Set(stages.map(({ label }) => label))].join(", "),
    variant: stages.map(({ label, variant, firstRef }) => [label, variant, firstRef]),
    threads: stages[0].threads,
    workgroups,
    parameters: { ...named("parameters"), ...Object.fromEntries(ends) },
    scratch: named("scratch"),
    build: (builder) => buildFrom(builder, 0, e.int(0)),
  };
}

type CompiledStage = CompiledShader & Pick<TemplateBuilder, "sources">;
const stagesByKernel = new BoundedCache<string, Map<string, CompiledStage>>(KEPT_SHADERS);

/** Collects the dispatches of one kernel at known sizes. */
export class RecipeBuilder {
  private readonly dispatches: Dispatch[] = [];
  private readonly temporaries: Temporary[] = [];
  private readonly used = new Set<CompiledStage>();
  private readonly classes: readonly SizeClass[];
  private readonly cache: Map<string, CompiledStage>;

  constructor(
    private readonly kernel: Kernel,
    readonly sizes: readonly number[],
    readonly capabilities: GpuCapabilities,
  ) {
    this.classes = classesOfSizes(sizes);
    this.cache = memoize(stagesByKernel, kernelKey(kernel), () => new Map<string, CompiledStage>());
  }

  shapeOf(operand: Operand): number[] {
    return operand.sizes.map((size) => resolveExtent(size, this.sizes));
  }

  temporary(size: Temporary): number {
    return this.kernel.buffers.length + this.temporaries.push(size) - 1;
  }

  /** Whether the device has as many bindings as the stage needs. */
  fits(stage: Stage): boolean {
    const { bindings, reportsErrors } = this.compile(stage).shader;
    return bindings.length + Number(reportsErrors) <= this.capabilities.maxStorageBuffers;
  }

  add(stage: Stage): void {
    const compiled = this.compile(stage);
    this.used.add(compiled);
    this.dispatches.push(
      ...dispatchesOf(compiled, {
        temporary: (size) => this.temporary(size),
        sizes: this.sizes,
        workgroups: foldGrid(stage.workgroups, this.capabilities.maxWorkgroupsPerAxis),
        parameters: stage.parameters,
        buffers: compiled.sources.map((source) => (typeof source === "number" ? source : stage.scratch![source])),
      }),
    );
  }

  finish(): Recipe {
    const { dispatches, temporaries, used } = this;
    const listings = (): Listing[] => [...used].map(({ listing }) => listing);
    return { dispatches, temporaries, isRepeatable: isRepeatable(this.kernel), listings };
  }

  private compile({ label, variant, threads, build }: Stage): CompiledStage {
    const key = `${label} ${threads} ${this.classes.join("")} ${JSON.stringify(variant)}`;
    let compiled = this.cache.get(key);
    if (!compiled) {
      const builder = new TemplateBuilder(threads, this.kernel, this.classes);
      build(builder);
      compiled = { ...compileShader(label, builder.finish()), sources: builder.sources };
      this.cache.set(key, compiled);
    }
    return compiled;
  }
}

/** Holds a position, or four, below `extent`. What is read there is valid, and the caller drops the result. */
export function clampBelow(position: Expr, extent: Expr): Expr {
  if (!e.isAlignedRamp(position) || !e.isMultipleOfFour(extent)) return e.min(position, e.sub(extent, 1));
  return e.ramp(e.min(position.x, e.sub(extent, 4)));
}

/** Whether a position in a tile is inside `extent`. It needs no test if the tiles are known to fit exactly. */
export function isInside(position: Expr, extent: Expr, tile: number): Expr {
  return extent.op === "literal" && extent.value % tile === 0 ? e.TRUE : e.lt(position, extent);
}

/** The quotient and the remainder of a number that is not negative. */
export function divide(builder: ThreadBuilder, x: Expr, by: number): [Expr, Expr] {
  const unsigned = e.convert(x, "u32");
  const [quotient, rest] = [e.div, e.rem].map((operate) =>
    builder.let("place", e.convert(operate(unsigned, by), "i32"), NATURAL),
  );
  return [quotient, rest];
}
