import type { Target } from "../backend/runtime/backend.ts";
import type { Phase } from "../core/artifacts.ts";
import { memoize } from "../core/cache.ts";
import type { Geometry } from "../core/geometry.ts";
import { denseLayout, isDense, type Layout, memoryOrder, range } from "../core/layout.ts";
import { type Size, SizeScope } from "../core/size.ts";
import { verifyGraph } from "../ir/graph.ts";
import { type Plan, verifyPlan } from "../ir/plan.ts";
import type { Graph, Value } from "../ops/prims/index.ts";
import { buildPlan } from "./build-plan.ts";
import { activeValues, differentiate, type Joint, withoutCotangents } from "./differentiate.ts";
import type { OutputSpec } from "./lower.ts";
import { partition, type SavedSource } from "./partition.ts";
import { runPasses, type GraphStage } from "./passes.ts";
import { ancestors, extract } from "./rewrite.ts";

export interface ProgramOptions {
  /** An eager program has kernels that serve any size; a compiled one has its sizes built in, or symbolic. */
  readonly mode: "eager" | "compiled";
  readonly phase: Phase;
  /** Where its symbolic sizes come from. */
  readonly scope?: SizeScope;
  readonly fuse: boolean;
  /** Whether it stands for a chain of views. */
  readonly chain?: boolean;
  /** How its graph came about, ending with that graph. */
  readonly earlier?: readonly GraphStage[];
  /** Present where its graph has been through the passes already. It ends with that graph. */
  readonly history?: readonly GraphStage[];
  /** Values that get a buffer, whatever they cost. */
  readonly stored?: ReadonlySet<Value>;
  /** Where the backward pass starts, in a graph that has both. */
  readonly firstBackwardNode?: number;
}

/** How an input lies in memory. Inputs with the same `storage` number share one. */
export interface Placement {
  readonly geometry: Geometry;
  readonly offset: number;
  readonly storage: number;
}

/** A plan, with the symbols that stand for its inputs' offsets and odd strides. `axis` is -1 for an offset. */
export interface PlacedPlan {
  readonly plan: Plan;
  readonly symbols: readonly { readonly index: number; readonly input: number; readonly axis: number }[];
}

const maskKey = (mask: readonly boolean[] = []): string => {
  let key = "";
  for (const bit of mask) key += bit ? "1" : "0";
  return key;
};

/** A functional graph and all that is derived from it. Both an eager operator and a compiled segment are one. */
export class Program {
  /** The inputs that it writes to. */
  readonly overwritten: ReadonlySet<number>;
  private passes?: readonly GraphStage[];
  private readonly plans = new Map<Target, Map<string, PlacedPlan>>();
  private readonly gradients = new Map<string, Gradient | null>();

  constructor(
    readonly graph: Graph,
    readonly outputs: readonly OutputSpec[],
    readonly options: ProgramOptions,
  ) {
    this.overwritten = new Set(outputs.flatMap((spec) => (spec.kind === "write" ? [spec.input] : [])));
  }

  /** The graph after each pass. The last one is lowered. */
  get history(): readonly GraphStage[] {
    const { history, phase } = this.options;
    return (this.passes ??= history ?? this.optimize(this.graph, phase));
  }

  get lowered(): Graph {
    return this.history[this.history.length - 1].graph;
  }

  /** `graph` is the program's own, or the joint graph of both its passes. */
  optimize(graph: Graph, phase: GraphStage["phase"]): GraphStage[] {
    const { earlier = [{ stage: "functionalized", phase: this.options.phase, graph: this.graph }] } = this.options;
    const differentiated = phase === "joint" ? [{ stage: "differentiated", phase, graph }] : [];
    return [...earlier, ...differentiated, ...runPasses("lowering", graph, phase, this.options)];
  }

  plan(target: Target, placements: readonly Placement[]): PlacedPlan {
    const classes = placements.map((placement) => this.classify(placement));
    const key = placements
      .map(({ offset, storage }, input) => `${storage}${offset ? "+" : ":"}${classes[input].key}`)
      .join(" ");
    return memoize(
      memoize(this.plans, target, () => new Map<string, PlacedPlan>()),
      key,
      () => {
        const scope = this.options.scope ?? new SizeScope();
        const symbols: PlacedPlan["symbols"][number][] = [];
        const inputs = placements.map(({ geometry, offset, storage }, input) => {
          const symbol = (axis: number, example: number): Size => {
            symbols.push({ index: scope.symbolCount, input, axis });
            return scope.symbol(example, 0);
          };
          const { sizes } = this.graph.inputs[input];
          const { order, fixed } = classes[input];
          const strides = order
            ? denseLayout(sizes, order).strides
            : fixed.map((stride, axis) => stride ?? symbol(axis, geometry.strides[axis]));
          const layout: Layout = { sizes, strides, offset: offset === 0 ? 0 : symbol(-1, offset) };
          return { buffer: storage, layout };
        });
        const { fuse, mode, stored } = this.options;
        verifyGraph(this.lowered);
        const plan = buildPlan(this.lowered, {
          inputs,
          outputs: this.outputs,
          target,
          fuse,
          stored,
          generic: mode === "eager",
        });
        verifyPlan(plan);
        return { plan, symbols };
      },
    );
  }

  /** What a plan assumes of an input's strides: all of them, or with symbolic sizes as little as is useful. */
  private classify({ geometry }: Placement): { key: string; order?: number[]; fixed: readonly (number | null)[] } {
    if (!this.options.scope) return { key: geometry.strides.join(), fixed: geometry.strides };
    const order = memoryOrder(geometry);
    if (geometry.numel > 0 && isDense(geometry, order)) return { key: `dense ${order.join()}`, order, fixed: [] };
    const fixed = geometry.strides.map((stride) => (stride <= 1 ? stride : null));
    return { key: fixed.join(), fixed };
  }

  /** Null if no output depends on the inputs that `wanted` marks. */
  gradient(wanted: readonly boolean[]): Gradient | null {
    return memoize(this.gradients, maskKey(wanted), () => {
      const active = activeValues(this.graph, wanted);
      const seeded = range(this.outputs.length).filter((index) => active.has(this.graph.outputs[index]));
      return seeded.length > 0 ? new Gradient(this, [...wanted], seeded) : null;
    });
  }
}

/** A backward program, and the inputs whose gradients its outputs are. */
export interface Backward {
  readonly program: Program;
  readonly reached: readonly number[];
}

/** A backward graph that can be differentiated again, since it starts from tensors that have a history. */
export interface DifferentiableBackward {
  readonly graph: Graph;
  readonly reached: readonly number[];
}

const partitioned = (graph: Graph, phase: Phase): GraphStage => ({ stage: "partitioned", phase, graph });

interface Halves {
  readonly forward: Program;
  readonly saved: readonly SavedSource[];
  readonly backward: Graph;
  /** The inputs and outputs that `differentiable` starts from. */
  readonly sources: readonly SavedSource[];
  readonly sourceValues: readonly Value[];
}

/** A program's derivative with respect to some of its inputs. Each part is built when first needed. */
export class Gradient {
  private builtJoint?: Joint;
  private builtHalves?: Halves;
  private readonly backwards = new Map<string, Backward>();
  private readonly differentiables = new Map<string, DifferentiableBackward>();

  constructor(
    readonly program: Program,
    readonly wanted: readonly boolean[],
    /** The outputs that require grad. */
    readonly seeded: readonly number[],
  ) {}

  private get joint(): Joint {
    return (this.builtJoint ??= differentiate(this.program.graph, this.wanted, this.seeded));
  }

  get halves(): Halves {
    if (this.builtHalves) return this.builtHalves;
    const { graph, outputs, options, overwritten } = this.program;
    const history = this.program.optimize(this.joint.graph, "joint");
    const request = { inputs: graph.inputs.length, outputs: outputs.length, overwritten };
    const { forward, backward, saved } = partition(history[history.length - 1].graph, request);
    const specs = forward.outputs.map((_, index): OutputSpec => outputs[index] ?? { kind: "fresh" });
    this.builtHalves = {
      forward: new Program(forward, specs, { ...options, history: [...history, partitioned(forward, options.phase)] }),
      saved,
      backward,
      ...this.findSources(),
    };
    return this.builtHalves;
  }

  /** From the cotangents that `arrived` marks among the seeded outputs, to the inputs that `asked` marks, or to all. */
  private prune(whole: Graph, arrived: readonly boolean[], asked = this.wanted): { graph: Graph; reached: number[] } {
    const { reached } = this.joint;
    const { graph, kept } = withoutCotangents(
      whole,
      arrived,
      reached.map((input) => asked[input]),
    );
    return { graph, reached: kept.map((index) => reached[index]) };
  }

  backward(arrived: readonly boolean[], asked?: readonly boolean[]): Backward {
    return memoize(this.backwards, maskKey(arrived) + maskKey(asked), () => {
      const { graph, reached } = this.prune(this.halves.backward, arrived, asked);
      // View by view, a reshape may have copied a gradient that the user now gets, and views.
      const kind = asked && this.program.options.chain ? "fresh" : "any";
      const specs = reached.map((): OutputSpec => ({ kind }));
      const program = new Program(graph, specs, {
        ...this.program.options,
        phase: "backward",
        history: [partitioned(graph, "backward")],
      });
      return { program, reached };
    });
  }

  /** An operator's backward may start from its outputs. A compiled graph starts over, so that they can be freed. */
  private findSources(): Pick<Halves, "sources" | "sourceValues"> {
    const { graph } = this.joint;
    const { outputs, options } = this.program;
    const candidates = new Map(
      this.program.graph.inputs.map((_, index) => [graph.inputs[index], { from: "input", index } as SavedSource]),
    );
    for (const index of options.mode === "eager" ? this.seeded : []) {
      // A write is wrapped, and the derivative refers to what it wraps.
      const output = graph.outputs[index];
      const value = output.node.op === "replace" ? output.node.inputs[1] : output;
      if (outputs[index].kind !== "view" && !candidates.has(value)) candidates.set(value, { from: "output", index });
    }
    const gradients = graph.outputs.slice(outputs.length);
    const used = new Set([...gradients, ...ancestors(graph, gradients, candidates).flatMap((node) => node.inputs)]);
    const sources = [...candidates].filter(([value]) => used.has(value));
    return { sources: sources.map(([, source]) => source), sourceValues: sources.map(([value]) => value) };
  }

  /** Whether the backward pass reads the output, and computes it again to do so. */
  recomputesOutput(index: number): boolean {
    const { graph } = this.joint;
    const gradients = graph.outputs.slice(this.program.outputs.length);
    return ancestors(graph, gradients, new Set(this.halves.sourceValues)).includes(graph.outputs[index].node);
  }

  differentiable(arrived: readonly boolean[], asked?: readonly boolean[]): DifferentiableBackward {
    return memoize(this.differentiables, maskKey(arrived) + maskKey(asked), () => {
      const { graph } = this.joint;
      const cotangents = graph.inputs.slice(this.program.graph.inputs.length);
      const whole = extract(
        graph,
        [...this.halves.sourceValues, ...cotangents],
        graph.outputs.slice(this.program.outputs.length),
      );
      return this.prune(whole, arrived, asked);
    });
  }
}
