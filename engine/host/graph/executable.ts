/** A compiled graph that runs again on other tensors of the same types, with no dispatch for each operator. */
import type { InputType } from "../../compiler/signature.ts";
import type { DType } from "../../core/dtype.ts";
import type { Geometry } from "../../core/geometry.ts";
import { range } from "../../core/layout.ts";
import { runProgram } from "../dispatch/apply.ts";
import { applySignature } from "../dispatch/dispatcher.ts";
import { type Invocation, writesAlias } from "../dispatch/executor.ts";
import { beforeWrite } from "../dispatch/snapshot.ts";
import { default_generator } from "../tensor/generator.ts";
import { withModes } from "../tensor/modes.ts";
import { blankTensor, release, requiresGrad, type Tensor } from "../tensor/tensor.ts";
import { COMPILED_NODE, type GraphRun } from "./graph-cache.ts";
import type { RecordedCall } from "./segment.ts";
import type { Variant } from "./variant.ts";

/** What the graph assumes of a tensor. */
interface Input {
  /** Its place among the arguments, or the parameter or constant that it is. */
  readonly source: number | Tensor;
  readonly dtype: DType;
  readonly geometry: Geometry;
  readonly requiresGrad: boolean;
}

export class Executable {
  private readonly variant: Variant;
  private readonly invocation: Invocation;
  private readonly inputs: readonly Input[];
  /** The graph's outputs. One that overwrites an input has no type. */
  private readonly outputs: readonly { readonly id: number; readonly type?: InputType }[];
  /** The place among the inputs of each tensor from outside. */
  private readonly places: ReadonlyMap<number, number>;
  /** The slots of the scalars where a fresh random stream goes. */
  private readonly draws: readonly number[];
  /** The calls that make views of the outputs. */
  private readonly views: readonly RecordedCall[];
  private readonly returned: readonly number[];
  private readonly hiding: readonly boolean[];

  /** Undefined unless `args` are distinct, and `returned` all went through the graph. */
  static of(run: GraphRun, args: readonly Tensor[], returned: readonly Tensor[]): Executable | undefined {
    const { tensors, inputs } = run.segment;
    const isWhole = returned.every((tensor) => tensors.includes(tensor)) && inputs.every(({ handles }) => handles > 0);
    return isWhole && new Set(args).size === args.length ? new Executable(run, args, returned) : undefined;
  }

  private constructor(
    { segment, results, variant, invocation }: GraphRun,
    args: readonly Tensor[],
    returned: readonly Tensor[],
  ) {
    const { tensors, calls, made } = segment;
    this.variant = variant;
    this.invocation = invocation;
    this.inputs = segment.externals.map(({ id, requiresGrad }) => {
      const { dtype, geometry } = tensors[id];
      return {
        source: args.includes(tensors[id]) ? args.indexOf(tensors[id]) : tensors[id],
        dtype,
        geometry,
        requiresGrad,
      };
    });
    this.places = new Map(segment.externals.map(({ id }, place) => [id, place]));
    this.outputs = results.map((id) => {
      const { dtype, geometry, storage } = tensors[id];
      return { id, type: made.has(storage) ? { dtype, geometry } : undefined };
    });
    this.draws = calls.flatMap(({ signature, firstSlot }) =>
      range(signature.draws).map((draw) => firstSlot + signature.call.scalarCount + 3 * draw),
    );
    this.returned = returned.map((tensor) => tensors.indexOf(tensor));
    this.hiding = tensors.map((tensor) => tensor.hidesGradient);
    const needed = new Set(this.returned);
    const makesNeededView = ({ signature, inputs, outputs }: RecordedCall): boolean =>
      !signature.computes && outputs.some((id) => needed.has(id)) && inputs.every((id) => needed.add(id));
    this.views = calls.toReversed().filter(makesNeededView).reverse();
  }

  /** Gives the tensors that are returned, or undefined, having done nothing, if a tensor is not as it was. */
  run(args: readonly Tensor[]): Tensor[] | undefined {
    const { device } = this.invocation;
    const known = new Map<number, Tensor>();
    const inputs: Tensor[] = [];
    for (const input of this.inputs) {
      const tensor = typeof input.source === "number" ? args[input.source] : input.source;
      const { storage } = tensor;
      const isAsBefore =
        tensor.geometry === input.geometry &&
        storage.dtype === input.dtype &&
        requiresGrad(tensor) === input.requiresGrad;
      if (!isAsBefore || storage.device !== device || storage.provider || tensor.handles === 0) return undefined;
      inputs.push(tensor);
    }
    const inputNamed = (id: number): Tensor => inputs[this.places.get(id) as number];
    const written = this.outputs.flatMap(({ id, type }) => (type ? [] : [inputNamed(id)]));
    if (writesAlias(this.variant.program, inputs)) return undefined;

    written.forEach(beforeWrite);
    const outputs = this.outputs.map(({ id, type }) =>
      type ? blankTensor(device, type.dtype, type.geometry) : inputNamed(id),
    );
    runProgram(COMPILED_NODE, this.variant, { inputs, outputs }, this.withFreshStreams(), written);
    this.outputs.forEach(({ id, type }, index) => type && known.set(id, outputs[index]));
    const tensorNamed = (id: number): Tensor => known.get(id) ?? inputNamed(id);
    for (const { signature, inputs: sources, outputs: ids, scalars, grad } of this.views) {
      const views = withModes({ grad }, () => applySignature(signature, sources.map(tensorNamed), scalars, device));
      ids.forEach((id, index) => {
        views[index].hidesGradient = this.hiding[id];
        known.set(id, views[index]);
      });
    }
    for (const [id, tensor] of known) if (!this.returned.includes(id)) release(tensor);
    return this.returned.map(tensorNamed);
  }

  private withFreshStreams(): Invocation {
    if (this.draws.length === 0) return this.invocation;
    const scalars = [...this.invocation.scalars];
    for (const slot of this.draws) {
      const stream: number[] = [];
      default_generator.draw(stream);
      scalars.splice(slot, stream.length, ...stream);
    }
    return { ...this.invocation, scalars };
  }
}
