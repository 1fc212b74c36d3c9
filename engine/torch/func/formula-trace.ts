/** Traces a user's function of single elements, for a kernel to hold. It runs at each call, since its closure may have changed. */
import { LoopBuilder } from "../../compiler/loop-builder.ts";
import { decompose, inline } from "../../compiler/rewrite.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { geometryOf } from "../../core/geometry.ts";
import { denseLayout } from "../../core/layout.ts";
import {
  type Application,
  blankTensor,
  type Device,
  type Modes,
  release,
  retain,
  type ScalarValue,
  Segment,
  Tensor,
  Trace,
} from "../../host/index.ts";
import { copyFormula, type Formula } from "../../ir/formula.ts";
import { type Ref, SCALAR_TYPES } from "../../ir/loop.ts";
import {
  addNode,
  type Graph,
  graphInput,
  isNodeOf,
  type Point,
  primitiveNamed,
  scalarPrimitive,
  trace,
  type Value,
} from "../../ops/prims/index.ts";
import { FormulaBuilder } from "../../ops/templates/derivative.ts";
import { formulas } from "../../ops/templates/formula.ts";
import { withModes } from "../tensor/blocks.ts";
import { checkGiven } from "../tensor/index.ts";

/** What an operator takes for the function. The caller has a handle on each of the tensors. */
export interface Traced {
  readonly formula: number;
  readonly tensors: Tensor[];
  readonly numbers: ScalarValue[];
}

class ElementBuilder extends LoopBuilder {
  name = "";

  override read(value: Value, at: Point): Ref {
    const { op } = value.node;
    const isElementwise = op === "input" || primitiveNamed(op).element;
    check(
      isElementwise,
      `${this.name} can only index tensors and compute with single elements, but it needs a ${op}: do that outside it`,
    );
    const ref = super.read(value, at);
    return op === "detach" ? this.emit({ op: "cast", type: SCALAR_TYPES[value.dtype], x: ref }) : ref;
  }
}

/** A formula's number, and the segment's slot for each of its scalars. */
const known = new BoundedCache<string, { formula: number; slots: number[] }>(1024);

export class FormulaTrace extends Trace {
  readonly args: Tensor[];
  /** Enter these around the function. It stands apart from any graph that is being recorded, and does not break it. */
  readonly entered: Partial<Modes> = {
    ...this.modes,
    grad: false,
    settings: {},
    observer: undefined,
    region: undefined,
  };

  /** What the function read from outside. It may have made that itself, and dropped it. */
  private readonly held: Tensor[] = [];

  constructor(
    private readonly name: string,
    dtypes: readonly DType[],
    private readonly device: Device,
  ) {
    super(true);
    this.args = dtypes.map((dtype) => blankTensor(device, dtype, geometryOf({ sizes: [], strides: [] })));
    for (const { storage } of this.args) storage.provider = this;
  }

  protected refuse(reason: string): never {
    throw new StateError(`${this.name} is traced and has no values, but ${reason}: write conditions with torch.where`);
  }

  override record(application: Application): boolean {
    for (const input of application.inputs) if (!this.segment?.tensors.includes(input)) this.held.push(retain(input));
    return super.record(application);
  }

  override end(owner: string): void {
    super.end(owner);
    this.held.forEach(release);
  }

  private graphOf({ calls, tensors }: Segment, inputs: readonly Tensor[], results: readonly Tensor[]): Graph {
    return trace(() => {
      const values = new Map(
        inputs.map((input) => [input, graphInput({ dtype: input.dtype, sizes: input.geometry.sizes })]),
      );
      for (const { signature, inputs: given, outputs, firstSlot } of calls) {
        // A write only gives a new value to a tensor of the function's own that has no views.
        const isOwn = (target: Tensor): boolean =>
          inputs.indexOf(target) < this.args.length &&
          tensors.every((other) => other === target || other.storage !== target.storage);
        check(
          signature.draws === 0 &&
            outputs.every((id, at) => signature.outputs[at].kind !== "write" || isOwn(tensors[id])),
          `${this.name} cannot change a captured tensor or a view in place, or draw random numbers`,
        );
        const made = inline(
          signature.program.graph,
          given.map((id) => values.get(tensors[id]) as Value),
          (node) =>
            isNodeOf(node, scalarPrimitive)
              ? addNode(node.op, [], { ...node.attrs, slot: firstSlot + node.attrs.slot }, node.outputs)
              : undefined,
        );
        outputs.forEach((id, at) => values.set(tensors[id], made[at]));
      }
      return results.map((result) => values.get(result) as Value);
    });
  }

  private lower(graph: Graph): { formula: number; slots: number[] } {
    const find = (value: Value): ReturnType<ConstructorParameters<typeof LoopBuilder>[1]["find"]> =>
      graph.inputs.includes(value)
        ? { buffer: graph.inputs.indexOf(value), layout: denseLayout(value.sizes) }
        : undefined;
    const builder = Object.assign(new ElementBuilder([], { find, reserve: find as never }, graph.nodes[0]), {
      name: this.name,
    });
    const results = graph.outputs.map((output) =>
      builder.read(output, { coordinates: output.sizes.map(() => builder.affine(0)) }),
    );
    const reads = builder.instructions.body.filter((instruction) => instruction.op === "scalar");
    const [arity, copy] = [this.args.length, new FormulaBuilder()];
    const source = { body: builder.instructions.body, results } as Formula;
    const refs = copyFormula(source, (each, ref) => {
      if (each.op === "scalar")
        return copy.emit({ ...each, slot: reads.findIndex((read) => read === source.body[ref]) });
      if (each.op === "load" && each.buffer < arity) return copy.argument(each.buffer, each.type);
      if (each.op !== "load" && each.op !== "index") return copy.emit(each);
      const { offset, dynamic = copy.constant(0, "i32") } = each.index;
      const position = offset === 0 ? dynamic : copy.binary("add", dynamic, copy.constant(offset, "i32"));
      const index = { offset: 0, strides: [], dynamic: position };
      return each.op === "load" ? copy.emit({ ...each, buffer: each.buffer - arity, index }) : position;
    });
    const formula = {
      body: copy.body,
      results: results.map((ref) => refs[ref]),
      captured: graph.inputs.slice(arity).map(({ dtype }) => dtype),
      scalars: reads.map(({ type }) => type),
    };
    return { formula: formulas.push(formula) - 1, slots: reads.map(({ slot }) => slot) };
  }

  /** Call `end` afterwards, also if the function threw. */
  finish(returned: readonly unknown[]): Traced {
    for (const result of returned)
      checkGiven(
        result instanceof Tensor && result.numel() === 1,
        `${this.name} must return one element for its arguments`,
        result,
      );
    const results = returned as Tensor[];
    const segment = this.segment ?? new Segment(this.device);
    const outside = [...segment.inputs, ...results.filter((result) => !segment.tensors.includes(result))];
    const tensors = [...new Set(outside)].filter((tensor) => !this.args.includes(tensor));
    const inputs = [...this.args, ...tensors];
    const placeOf = (tensor: Tensor): string =>
      inputs.includes(tensor) ? `in${inputs.indexOf(tensor)}` : String(segment.tensors.indexOf(tensor));
    const calls = segment.calls.map(
      ({ signature, inputs: given }) => `${signature.id}(${given.map((id) => placeOf(segment.tensors[id]))})`,
    );
    const key = `${inputs.map(({ dtype }) => dtype)} ${calls} ${results.map(placeOf)}`;
    const { formula, slots } = memoize(known, key, () => this.lower(decompose(this.graphOf(segment, inputs, results))));
    return { formula, tensors: tensors.map(retain), numbers: slots.map((slot) => segment.scalars[slot]) };
  }
}

/** Gives `use` the traced function. */
export function withFormula<T>(
  trace: FormulaTrace,
  fn: (...args: Tensor[]) => readonly unknown[],
  use: (traced: Traced) => T,
): T {
  let traced: Traced;
  try {
    traced = trace.finish(withModes(trace.entered, () => fn(...trace.args)));
  } finally {
    trace.end("a traced function");
  }
  try {
    return use(traced);
  } finally {
    traced.tensors.forEach(release);
  }
}
