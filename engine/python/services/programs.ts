/**
 * Traced graphs. Tracing calls a function many times, at sizes of its own choice, and cannot wait for Python. So it is
 * given recordings of the function, and starts again whenever it has asked for one that there is not yet.
 */
import { StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import {
  aliasOf,
  blankTensor,
  modes,
  moveToScope,
  release,
  requiresGrad,
  retain,
  setRequiresGrad,
  type Tensor,
  type Trace,
} from "../../host/index.ts";
import * as jit from "../../torch/api/jit.ts";
import { exportProgram } from "../../torch/graph/export.ts";
import { Dim, type ExportedProgram, PROGRAM } from "../../torch/graph/exported-program.ts";
import type { Graph } from "../../torch/graph/graph.ts";
import { interpret } from "../../torch/graph/interpret.ts";
import { graphOf, GraphTrace } from "../../torch/graph/record.ts";
import { Module } from "../../torch/nn/module.ts";
import * as quantization from "../../torch/quantization/index.ts";
import { DynamicQuantizedLinear, WeightOnlyLinear } from "../../torch/quantization/modules.ts";
import { modeOf, quantizeWeight } from "../../torch/quantization/weights.ts";
import { sizesToCheck } from "../../torch/serialization/program-file.ts";
import type { DeviceLike } from "../../torch/tensor/index.ts";
import { temporaries } from "../../torch/tensor/scope.ts";
import type { PythonFunction } from "../bridge/values.ts";
import { callPython, fromLibrary, type Services, setModes, waitOn, type Work } from "../bridge/work.ts";

type Named = [name: string, tensor: Tensor][];
type Runnable = (...inputs: Tensor[]) => unknown;

const keyOf = (inputs: readonly Tensor[]): string => inputs.map(({ dtype, shape }) => `${dtype}[${shape}]`).join();
const constantsOf = ({ nodes }: Graph): Tensor[] =>
  nodes.flatMap((node) => (node.op === "get_attr" ? node.tensor : []));

/** A Python function, with as much of its module's outline as names the layers. */
class Source {
  readonly module: Module & Runnable;
  /** By the inputs' types: the graph, or what the function raised. */
  private readonly recordings = new Map<string, Graph | Error>();
  /** The elements of the constants that it made on the host, by which those of two recordings are compared. */
  private readonly uploads = new Map<Graph, Trace["uploads"]>();
  private readonly modes = modes();
  private missing: Tensor[] | undefined;
  private readonly held: Tensor[];

  constructor(
    private readonly name: string,
    private readonly callee: PythonFunction,
    state: Named,
    paths: string[],
  ) {
    this.held = state.map(([, tensor]) => retain(tensor));
    const replay = this.replay.bind(this);
    class Outline extends Module {
      override forward(...inputs: Tensor[]): unknown {
        return replay(inputs);
      }
    }
    Object.defineProperty(Outline, "name", { value: name });
    Object.assign(Outline.prototype, { named_parameters: () => state });
    this.module = new Outline();
    const made = new Map<string, Module>([["", this.module]]);
    for (const path of paths.slice(1)) {
      const dot = path.lastIndexOf(".");
      const parent = made.get(path.slice(0, Math.max(dot, 0))) as Module;
      made.set(path, new Module());
      // A name such as `type` or `train` is a method's here.
      if (!(path.slice(dot + 1) in parent)) parent.add_module(path.slice(dot + 1), made.get(path) as Module);
    }
  }

  private replay(inputs: Tensor[]): unknown {
    const found = this.recordings.get(keyOf(inputs));
    if (found instanceof Error) throw found;
    if (found) {
      for (const [storage, elements] of this.uploads.get(found) ?? []) modes().capture?.noteUpload?.(storage, elements);
      return interpret(found, { inputs, symbols: [] });
    }
    this.missing ??= inputs;
    throw new Error(`${this.name} has not been recorded for ${keyOf(inputs)}`);
  }

  private *record(models: readonly Tensor[]): Work<Graph | Error> {
    const inputs = models.map((model) => {
      const { storage, dtype, shape } = model;
      const blank = blankTensor(storage.device, dtype, denseGeometry(shape));
      setRequiresGrad(blank, requiresGrad(model));
      return blank;
    });
    const trace = new GraphTrace(false, `${this.name} cannot be traced as one graph`);
    const { capture, transaction, grad, settings } = modes();
    setModes({ ...trace.modes, grad: this.modes.grad, settings: this.modes.settings });
    try {
      const graph = graphOf(this.module, trace, inputs, yield* callPython(this.callee, ...inputs));
      // A constant that Python has dropped comes as a new tensor, and any other is borrowed.
      for (const tensor of constantsOf(graph))
        this.held.push(trace.segment?.inputs.includes(tensor) === false ? tensor : retain(tensor));
      this.uploads.set(graph, trace.uploads);
      return graph;
    } catch (error) {
      // What it raises for the example is the caller's to see.
      if (this.recordings.size === 0) throw error;
      return new StateError((error as Error).message);
    } finally {
      setModes({ capture, transaction, grad, settings });
      trace.end(this.name);
      inputs.forEach(release);
    }
  }

  /** Gives what `step` gives once it has asked for no new recording. */
  *attempt<T>(step: () => T): Work<T> {
    for (;;) {
      this.missing = undefined;
      try {
        const result = step();
        if (!this.missing) return result;
      } catch (error) {
        if (!this.missing) throw error;
      }
      const inputs = this.missing as Tensor[];
      this.recordings.set(keyOf(inputs), yield* this.record(inputs));
    }
  }

  /** Records the function ahead of a call, whose check of new sizes would take a missing recording for a mismatch. */
  *prepare(inputs: Tensor[]): Work<void> {
    if (!this.recordings.has(keyOf(inputs))) this.recordings.set(keyOf(inputs), yield* this.record(inputs));
  }

  dispose(): void {
    this.held.forEach(release);
  }
}

class HeldProgram {
  constructor(
    readonly run: Runnable,
    readonly source?: Source,
  ) {}

  get program(): ExportedProgram<Tensor[], unknown> {
    return (Reflect.get(this.run, PROGRAM) ?? this.run) as ExportedProgram<Tensor[], unknown>;
  }
}

class HeldModule {
  constructor(readonly module: Module & Runnable) {}
}

function* derive(source: Source, make: (module: Source["module"]) => Runnable): Work {
  modes().capture?.flush("a function was traced");
  return new HeldProgram(yield* source.attempt(() => temporaries(() => make(source.module))), source);
}

type Observing = [name: "MinMaxObserver", settings: object];
type Axis = [name: string, min: number | null, max: number | null] | string | null;

const qconfigOf = (observers: [Observing, Observing]): quantization.QConfig => {
  const [activation, weight] = observers.map(([name, settings]) => quantization[name].with_args(settings));
  return new quantization.QConfig(activation, weight);
};

const dimOf = (axis: Axis): Dim | string | null =>
  Array.isArray(axis) ? new Dim(axis[0], { min: axis[1] ?? undefined, max: axis[2] ?? undefined }) : axis;

export const programServices = {
  source: (...args: ConstructorParameters<typeof Source>) => new Source(...args),
  traceProgram: (source: Source, examples: Tensor[]) => derive(source, (module) => jit.trace(module, examples)),
  exportProgram: (source: Source, examples: Tensor[], axes: Axis[][]) =>
    derive(source, (module) => exportProgram(module, examples, { dynamic_shapes: axes.map((own) => own.map(dimOf)) })),
  freezeProgram: ({ run, source }: HeldProgram) => new HeldProgram(jit.freeze(run), source),
  *runProgram({ run, source }: HeldProgram, inputs: Tensor[]) {
    if (source) yield* source.prepare(inputs);
    return fromLibrary(() => run(...inputs));
  },
  describeProgram: ({ program }: HeldProgram) => ({
    code: program.code,
    state: program.state_dict,
    ranges: program.range_constraints,
  }),
  *saveProgram({ run, source, program: { face } }: HeldProgram) {
    if (source) for (const sizes of sizesToCheck(face)) yield* source.attempt(() => face.verify?.(sizes));
    return yield* waitOn(jit.save(run));
  },
  loadProgram: (bytes: Uint8Array, device: DeviceLike) => new HeldProgram(jit.load(bytes, device)),

  prepareFx(source: Source, examples: Tensor[], given: [Observing, Observing][], places: [string, number | null][]) {
    const [mapping, qconfigs] = [new quantization.QConfigMapping(), given.map(qconfigOf)];
    const paths = new Set(source.module.named_modules().map(([path]) => path));
    for (const [path, at] of places)
      if (paths.has(path)) mapping.set_module_name(path, at === null ? null : qconfigs[at]);
    return derive(source, (module) => quantization.prepare_fx<Tensor[], unknown>(module, mapping, examples));
  },
  convertFx: ({ run, source }: HeldProgram) =>
    new HeldProgram(quantization.convert_fx(run as quantization.ObservedGraphModule<Tensor[], unknown>), source),
  quantizeLinear(weight: Tensor, bias: Tensor | null, observers: [Observing, Observing]) {
    const qconfig = qconfigOf(observers);
    const Linear = modeOf(qconfig) === "dynamic" ? DynamicQuantizedLinear : WeightOnlyLinear;
    const module = temporaries(
      () => new Linear(quantizeWeight(weight, qconfig), bias && moveToScope(aliasOf(bias), undefined)),
    );
    return [new HeldModule(module), new Map(module.named_buffers())];
  },
  runModule: ({ module }: HeldModule, input: Tensor) => fromLibrary(() => module(input)),
} satisfies Services;
