/** Sorts the operator calls of a recording into a tree: inside the module calls that made them. */
import { cannotExport } from "./python.ts";
import { OutputSlot } from "../compiler/signature.ts";
import { memoize } from "../core/cache.ts";
import type { DType } from "../core/dtype.ts";
import { currentOrigin, nameOfSite } from "../core/events.ts";
import { leavesOf, mapLeaves } from "../core/tree.ts";
import { aboutToChange, aliasOf, type Application, modes, requiresGrad, type Trace } from "../host/index.ts";
import { ScalarSlot, TensorSlot } from "../ops/call.ts";
import type { OperatorRecord } from "../ops/define.ts";
import { originalOf } from "../torch/compile/compile.ts";
import type { Call } from "../torch/distributed/rules/rule.ts";
import { FunctionTrace } from "../torch/graph/record.ts";
import { mha } from "../torch/nn/fast-path.ts";
import type { Module } from "../torch/nn/module.ts";
import { withModes } from "../torch/tensor/blocks.ts";
import { isTensor, type Tensor } from "../torch/tensor/index.ts";
import { builtinConstructor } from "./layers.ts";

export class Value {
  readonly dtype: DType;
  readonly shape: readonly number[];

  constructor(
    readonly id: number,
    readonly tensor: Tensor,
    /** The position among the trace's steps of the one that made it; -1 if it came from outside. */
    readonly born: number,
  ) {
    [this.dtype, this.shape] = [tensor.dtype, tensor.shape];
  }
}

export const valuesIn = (tree: unknown): Value[] => leavesOf(tree).filter((leaf) => leaf instanceof Value);

/** The modes that a Python `with` block has to restore. */
export interface Context {
  readonly grad: boolean;
  readonly autocast?: DType;
}

/** An operator call as the sharding rules take it. */
export interface Applied {
  readonly call: Call;
  readonly results: readonly Tensor[];
}

export interface Operation {
  readonly kind: "operation";
  readonly record: OperatorRecord;
  readonly inplace: boolean;
  /** Those that were given, by name. */
  args: Record<string, unknown>;
  readonly result: unknown;
  readonly mutates: boolean;
  readonly context: Context;
  readonly applied: Applied;
  /** For messages. */
  readonly place: string;
}

export interface ModuleCall {
  readonly kind: "module";
  readonly module: Module;
  args: unknown[];
  result: unknown;
  readonly context: Context;
  /** Absent for a layer that PyTorch has too. */
  readonly body?: Item[];
  /** What such a layer does here. */
  readonly inside?: { readonly operators: readonly Applied[]; readonly results: readonly Tensor[] };
  /** The steps that it covers. */
  readonly start: number;
  end: number;
}

export type Item = Operation | ModuleCall;

export interface CallTree {
  /** The step itself, as if it were a method of the model. */
  readonly top: ModuleCall;
  /** The operations and the calls of built-in layers, in order. */
  readonly steps: readonly Item[];
  readonly values: readonly Value[];
  readonly recording: Trace;
}

const FAILURE = "the model cannot be exported to PyTorch";
const descendants = new WeakMap<Module, Set<unknown>>();

/** Another handle, so that a result which is its input only in this mode still has a name of its own. */
const twinOf = (tensor: Tensor): Tensor =>
  Object.assign(aliasOf(tensor), { needsGrad: requiresGrad(tensor), interior: true });

function describe({ signature, inputs }: Application, resolve: (slot: unknown) => unknown): Applied {
  const { record, args } = signature.call;
  const parameters = Object.entries(record.params);
  const results = leavesOf(mapLeaves(signature.result, resolve)).filter(isTensor);
  const call = {
    name: record.name,
    args: Object.fromEntries(
      parameters.map(([name, parameter], at) => [name, mapLeaves(args[at], resolve) ?? parameter.default ?? null]),
    ),
    tensors: [...inputs],
    roles: parameters.flatMap(([name], at) =>
      leavesOf(args[at]).flatMap((slot) => (slot instanceof TensorSlot ? [name] : [])),
    ),
    outputs: results.map(({ shape }) => shape),
    signature,
  };
  return { call, results };
}

class Tracer extends FunctionTrace {
  readonly ignoresSharding = true;
  readonly steps: Item[] = [];
  readonly values: Value[] = [];
  readonly stack: ModuleCall[];
  private readonly known = new Map<Tensor, Value>();
  /** While a built-in layer runs, its calls so far. */
  private layer: Applied[] | undefined;

  constructor(
    root: Module,
    private readonly device: Tensor["device"],
  ) {
    super(true, FAILURE);
    this.stack = [
      {
        kind: "module",
        module: root,
        args: [],
        result: null,
        context: { grad: true },
        body: [],
        start: 0,
        end: Infinity,
      },
    ];
  }

  /** The tree with a value for each tensor. Those that are new were made by step `born`. */
  named(tree: unknown, born = -1): unknown {
    const valueOf = (tensor: Tensor): Value =>
      memoize(this.known, tensor, () => this.values[this.values.push(new Value(this.values.length, tensor, born)) - 1]);
    return mapLeaves(tree, (leaf) => (isTensor(leaf) ? valueOf(leaf) : leaf));
  }

  private get context(): Context {
    return { grad: modes().grad, autocast: modes().settings.autocast?.[this.device] };
  }

  private add(step: Item): void {
    this.steps.push(step);
    this.stack.at(-1)?.body?.push(step);
  }

  override record(application: Application): boolean {
    const { signature, inputs, outputs, scalars } = application;
    const { record, args, inplace } = signature.call;
    if (record.name.startsWith("_complex.")) throw cannotExport(`${record.name.slice(9)} works on complex tensors`);
    const resolve = (slot: unknown): unknown => {
      if (slot instanceof ScalarSlot) return slot.dtype === "bool" ? scalars[slot.index] !== 0 : scalars[slot.index];
      return slot instanceof OutputSlot ? outputs[slot.index] : slot instanceof TensorSlot ? inputs[slot.index] : slot;
    };
    if (this.layer) {
      this.layer.push(describe(application, resolve));
      return super.record(application);
    }
    const given = Object.keys(record.params).flatMap((name, at) =>
      args[at] === undefined ? [] : [[name, this.named(mapLeaves(args[at], resolve))]],
    );
    const applied = describe(application, resolve);
    if (signature.result instanceof TensorSlot && !signature.mutates && !inplace) {
      if (!("training" in record.params || "train" in record.params)) return true;
      // The dispatcher takes its result from this array.
      (inputs as Tensor[])[0] = twinOf(inputs[0]);
    }
    const { site } = currentOrigin();
    this.add({
      kind: "operation",
      record,
      inplace,
      args: Object.fromEntries(given) as Record<string, unknown>,
      result: this.named(mapLeaves(signature.result, resolve), this.steps.length),
      mutates: signature.mutates || inplace,
      context: this.context,
      applied,
      place: `in ${this.stack.at(-1)?.module.constructor.name}${site === 0 ? "" : ` at ${nameOfSite(site)}`}`,
    });
    return super.record(application);
  }

  override callModule(module: Module, given: readonly unknown[], run: () => unknown): unknown {
    aboutToChange(module);
    const caller = this.stack[this.stack.length - 1];
    const reachable = memoize(
      descendants,
      caller.module,
      () => new Set(caller.module.modules().map((each) => originalOf(each))),
    );
    // Python can call only what it can name. Any other module's work becomes its caller's.
    if (this.layer || !reachable.has(module) || (module === caller.module && this.stack.length > 1)) return run();
    // A loss becomes its function, whose reduction the ranks can share.
    if ("reduction" in module && builtinConstructor(module)) return run();
    const start = this.steps.length;
    const call = {
      kind: "module" as const,
      module,
      args: this.named(given) as unknown[],
      result: null as unknown,
      context: this.context,
      start,
      end: start + 1,
    };
    if (builtinConstructor(module)) {
      const operators = (this.layer = []);
      const own = leavesOf(given);
      const isInplace = Reflect.get(module, "inplace") === true;
      const returned = run();
      const result = mapLeaves(returned, (leaf) =>
        isTensor(leaf) && own.includes(leaf) && !isInplace ? twinOf(leaf) : leaf,
      );
      this.layer = undefined;
      this.add({
        ...call,
        inside: { operators, results: leavesOf(returned).filter(isTensor) },
        result: this.named(result, start),
      });
      return result;
    }
    const frame = { ...call, body: [] };
    caller.body?.push(frame);
    this.stack.push(frame);
    const result = run();
    this.stack.pop();
    Object.assign(frame, { result: this.named(result), end: this.steps.length });
    return result;
  }

  checkpoint(_: readonly unknown[], run: () => unknown): unknown {
    return run();
  }
}

/** `inputs` makes the arguments, as stand-ins that have only shapes. */
export function trace(
  model: Module,
  device: Tensor["device"],
  inputs: () => unknown[],
  step: (...args: unknown[]) => unknown,
): CallTree {
  for (const module of model.modules()) descendants.delete(originalOf(module) as Module);
  const args = new FunctionTrace(true, FAILURE).run("to_pytorch", inputs);
  const tracer = new Tracer(model, device);
  const [top] = tracer.stack;
  top.args = tracer.named(args) as unknown[];
  // The packed encoder is ours alone, and PyTorch gives the same results without it.
  const packs = mha.get_fastpath_enabled();
  mha.set_fastpath_enabled(false);
  try {
    top.result = tracer.named(
      tracer.run("to_pytorch", () => withModes({ grad: true, settings: {} }, () => step(...args))),
    );
  } finally {
    mha.set_fastpath_enabled(packs);
  }
  return { top, steps: tracer.steps, values: tracer.values, recording: tracer };
}
