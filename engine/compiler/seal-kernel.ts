/** Closes stages into a kernel that knows nothing of its plan: buffers, scalars and sizes become numbered slots. */
import { memoize } from "../core/cache.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { type Computation, type Kernel, type KernelBuffer, kernelKey, type Operand } from "../ir/kernel.ts";
import { type Extent, type Index, type Instruction, type Loop, mapInstruction, type ScalarType } from "../ir/loop.ts";
import type { PlanBuffer, PlanStep, ScalarSource } from "../ir/plan.ts";
import { orderAxes } from "./order-axes.ts";
import type { LoopStage, Stage } from "./stage.ts";

export type SealedKernel = Pick<PlanStep, "kernel" | "sizes" | "buffers" | "scalars" | "points" | "instructionNodes">;

const isOperand = (field: unknown): field is Operand<Size> =>
  typeof field === "object" && field !== null && "strides" in field;

/** Which of its known numbers a kernel takes at run time, so that other shapes or places can share its code. */
export type Genericity = "all" | "offsets" | "none";

class Slots {
  readonly sizes: Size[] = [];
  readonly buffers: number[] = [];
  readonly scalars: { source: ScalarSource; type: ScalarType }[] = [];
  private readonly symbols = new Map<Size, Extent>();
  private readonly scalarSlots = new Map<string, number>();

  private readonly generic: boolean;

  constructor(private readonly genericity: Genericity) {
    this.generic = genericity === "all";
  }

  private offset(offset: Size): Extent {
    const isFree = this.genericity === "offsets" && typeof offset === "number" && offset > 1;
    return isFree ? { slot: this.sizes.push(offset) - 1 } : this.size(offset);
  }

  size = (size: Size): Extent => {
    const slot = (): Extent => ({ slot: this.sizes.push(size) - 1 });
    if (typeof size !== "number") return this.generic ? slot() : memoize(this.symbols, size, slot);
    // Sizes that happen to be equal get a slot each, or the kernel would depend on that accident.
    return this.generic && Math.abs(size) > 1 ? slot() : size;
  };

  buffer(buffer: number): number {
    const position = this.buffers.indexOf(buffer);
    return position >= 0 ? position : this.buffers.push(buffer) - 1;
  }

  loop({ axes, body }: Loop<Size>): Loop {
    const indices = new Map<string, Index>();
    // Accesses with one index keep one, so that a back end sees an update in place as such.
    const index = ({ offset, strides }: Index<Size>): Index =>
      memoize(indices, `${offset}:${strides.join()}`, () => ({
        offset: this.offset(offset),
        strides: strides.map(this.size),
      }));
    const seal = (original: Instruction<Size>): Instruction => {
      const isBareNumber = original.op === "index" && original.index.strides.every((stride) => stride === 0);
      const bare = ({ offset, strides }: Index<Size>): Index => ({
        offset: this.size(offset),
        strides: strides.map(() => 0),
      });
      const instruction = mapInstruction(original, (ref) => ref, isBareNumber ? bare : index);
      if ("buffer" in instruction) return { ...instruction, buffer: this.buffer(instruction.buffer) };
      if (instruction.op !== "scalar") return instruction;
      const { slot, type } = instruction;
      const add = (): number => this.scalars.push({ source: { slot }, type }) - 1;
      return { ...instruction, slot: memoize(this.scalarSlots, `${slot}${type}`, add) };
    };
    return { axes: axes.map(({ extent, role }) => ({ extent: this.size(extent), role })), body: body.map(seal) };
  }

  template(computation: Computation<Size>): Computation {
    const seal = (field: unknown): unknown => {
      if (Array.isArray(field)) return field.map(seal);
      if (!isOperand(field)) return field;
      const { buffer, offset, sizes, strides } = field;
      return {
        buffer: this.buffer(buffer),
        offset: this.offset(offset),
        sizes: sizes.map(this.size),
        strides: strides.map(this.size),
      };
    };
    const sealed = Object.fromEntries(
      Object.entries(computation).map(([name, field]) => [name, seal(field)]),
    ) as Computation;
    if (computation.kind !== "block") return sealed;
    return { ...sealed, grid: computation.grid.map(this.size), sizes: computation.sizes.map(this.size) } as Computation;
  }
}

export function sealKernel(
  stages: readonly Stage[],
  planBuffers: readonly PlanBuffer[],
  genericity: Genericity,
): SealedKernel {
  const slots = new Slots(genericity);
  const [first] = stages;
  let computation: Computation;
  let points: Size;
  if (first.kind === "template") {
    computation = slots.template(first.computation);
    slots.scalars.push(...first.scalars);
    points = S.product(Object.values(first.computation).find(isOperand)?.sizes ?? []);
  } else {
    const loops = (stages as readonly LoopStage[]).map((stage) => slots.loop(orderAxes(stage)));
    const kind = first.kind === "matmul" ? "matmul_bundle" : "bundle";
    computation = loops.length > 1 ? { kind, loops } : { kind: first.kind, loop: loops[0] };
    points = S.product(first.axes.map(({ extent }) => extent));
  }
  const describe = (buffer: number): KernelBuffer => {
    const [reads, writes] = [
      stages.some((stage) => stage.reads.has(buffer)),
      stages.some((stage) => stage.writes.has(buffer)),
    ];
    return { dtype: planBuffers[buffer].dtype, access: !writes ? "read" : reads ? "readwrite" : "write" };
  };
  const kernel: Kernel = {
    ...computation,
    buffers: slots.buffers.map(describe),
    scalars: slots.scalars.map(({ type }) => type),
  };
  return {
    kernel,
    sizes: slots.sizes,
    buffers: slots.buffers,
    scalars: slots.scalars.map(({ source }) => source),
    points,
    instructionNodes: stages.flatMap((stage) => (stage.kind === "template" ? [] : stage.instructionNodes)),
  };
}

const MOST_NEAR_TWINS = 4;

/** An unrolled loop, such as an RNN's, has many kernels that differ only in their offsets. Those share their code. */
export function sealCompiled(steps: readonly (readonly Stage[])[], buffers: readonly PlanBuffer[]): SealedKernel[] {
  const movable = steps.map((stages) => sealKernel(stages, buffers, "offsets"));
  const places = new Map<string, Set<string>>();
  const placesOf = ({ kernel }: SealedKernel): Set<string> => memoize(places, kernelKey(kernel), () => new Set());
  for (const sealed of movable) placesOf(sealed).add(sealed.sizes.join());
  return movable.map((sealed, step) => {
    const keeps = placesOf(sealed).size > MOST_NEAR_TWINS || sealed.sizes.length === 0;
    return keeps ? sealed : sealKernel(steps[step], buffers, "none");
  });
}
