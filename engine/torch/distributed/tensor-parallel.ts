/** Tensor parallelism: styles that cut a layer's weights, and `parallelize_module`, which applies them by name. */
import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { Embedding } from "../nn/embedding.ts";
import { isTransposedLinear, Linear } from "../nn/linear.ts";
import { checkModule, type Module } from "../nn/module.ts";
import { MultiheadAttention } from "../nn/multihead-attention.ts";
import { checkGiven, keywords, Tensor } from "../tensor/index.ts";
import { distributeInPlace } from "./distribute.ts";
import { place } from "./dtensor.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import { appliedTo, wrapForward } from "./modules.ts";
import { FANNED, Placement, REPLICATE, Shard } from "./placement.ts";

export abstract class ParallelStyle {
  /** Shards `module` in place. */
  abstract _apply(module: Module, device_mesh: DeviceMesh): void;
}

export interface StyleOptions {
  /** How the input arrives. A DTensor knows that itself, so only an export needs it. */
  input_layouts?: Placement | null;
  output_layouts?: Placement | null;
  /** Has no effect: the output is always a DTensor with its whole shape, so the model's code needs no change. */
  use_local_output?: boolean;
}

function readOptions<T extends StyleOptions>(caller: string, options: T, ...more: (keyof T & string)[]): Partial<T> {
  const given = keywords<T>(caller, ["input_layouts", "output_layouts", "use_local_output", ...more], [options]);
  for (const layout of [given.input_layouts, given.output_layouts])
    checkGiven(
      !layout || layout instanceof Placement,
      `${caller}: a layout must be a placement, such as new Shard(1)`,
      layout,
    );
  return given;
}

interface Layouts {
  readonly parameters: Readonly<Record<string, Placement>>;
  /** Of the first argument, and of the result or its first tensor. */
  readonly input?: Placement;
  readonly output?: Placement;
}

function shardLayer(name: string, style: ParallelStyle, module: Module, mesh: DeviceMesh, layouts: Layouts): void {
  const { parameters, input, output } = layouts;
  check(
    !appliedTo(module).some(({ kind }) => kind === "style"),
    () => `${name}: this ${module.constructor.name} has a style already`,
  );
  for (const [path, parameter] of module.named_parameters())
    distributeInPlace(parameter, mesh, [parameters[path] ?? REPLICATE], name);
  appliedTo(module).push({ kind: "style", mesh, style });
  const placed = (value: unknown, placement: Placement | undefined): unknown =>
    value instanceof Tensor && placement ? place(value, mesh, [placement], name) : value;
  wrapForward(module, (forward, args) => {
    const result = forward(...args.map((arg, at) => (at === 0 ? placed(arg, input) : arg)));
    return Array.isArray(result) ? result.with(0, placed(result[0], output)) : placed(result, output);
  });
}

const isLinear = (module: Module): boolean => module instanceof Linear || isTransposedLinear(module);

/** The dimension of the weight that the output's features lie along. */
function outputDim(style: string, module: Module): number {
  check(
    isLinear(module) || module instanceof Embedding,
    () => `${style} is for nn.Linear and nn.Embedding, not for ${module.constructor.name}`,
  );
  return module instanceof Linear ? 0 : 1;
}

/** Cuts a Linear or an Embedding by its output features. It needs no communication in the forward pass. */
export class ColwiseParallel extends ParallelStyle {
  readonly output_layouts: Placement | null;
  readonly split_factor: number;

  /** `split_factor` is 3 for a layer that gives query, key and value at once, so that each rank has whole heads of all three. */
  constructor(options: StyleOptions & { split_factor?: number } = {}) {
    super();
    const { output_layouts = null, split_factor = 1 } = readOptions("ColwiseParallel", options, "split_factor");
    this.output_layouts = output_layouts;
    this.split_factor = new Shard(0, { split_factor }).split_factor;
  }

  _apply(module: Module, device_mesh: DeviceMesh): void {
    const cut = (dim: number): Shard => new Shard(dim, { split_factor: this.split_factor });
    shardLayer("ColwiseParallel", this, module, device_mesh, {
      parameters: { weight: cut(outputDim("ColwiseParallel", module)), bias: cut(0) },
      input: FANNED,
      output: this.output_layouts ?? undefined,
    });
  }
}

/** Cuts a Linear by its input features, or an Embedding by its rows. One all-reduce completes the output. */
export class RowwiseParallel extends ParallelStyle {
  readonly output_layouts: Placement;

  constructor(options: StyleOptions = {}) {
    super();
    this.output_layouts = readOptions("RowwiseParallel", options).output_layouts ?? REPLICATE;
  }

  _apply(module: Module, device_mesh: DeviceMesh): void {
    shardLayer("RowwiseParallel", this, module, device_mesh, {
      parameters: { weight: new Shard(1 - outputDim("RowwiseParallel", module)) },
      input: isLinear(module) ? new Shard(-1) : REPLICATE,
      output: this.output_layouts,
    });
  }
}

/** Runs a norm or a dropout with the sequence cut, and its parameters replicated. */
export class SequenceParallel extends ParallelStyle {
  readonly sequence_dim: number;

  constructor(options: { sequence_dim?: number; use_local_output?: boolean } = {}) {
    super();
    this.sequence_dim = readOptions("SequenceParallel", options, "sequence_dim").sequence_dim ?? 1;
  }

  _apply(module: Module, device_mesh: DeviceMesh): void {
    shardLayer("SequenceParallel", this, module, device_mesh, { parameters: {}, input: new Shard(this.sequence_dim) });
  }
}

const ATTENTION_INPUT = /^(w?[qkv]|query|key|value)(_proj|_lin)?$|^to_[qkv]$/;

/** `[input, output]` features. */
const featuresOf = (layer: Module): number[] => {
  const { shape } = layer.get_parameter("weight");
  return layer instanceof Linear ? shape.toReversed() : shape;
};

/** Sorts a block's linear layers into those that widen its input and the one that brings the result back. */
function pairUp(module: Module): { columns: Module[]; row: Module }[] {
  const named = module.named_modules().filter(([, child]) => isLinear(child));
  const layers = named.map(([, child]) => child);
  check(
    layers.length >= 2,
    () => `PairwiseParallel needs at least two linear layers, but ${module.constructor.name} has ${layers.length}`,
  );
  const isAttention = named.some(([name]) => ATTENTION_INPUT.test(name));
  if (!isAttention && layers.length % 2 === 0)
    return layers.flatMap((row, at) => (at % 2 === 1 ? [{ columns: [layers[at - 1]], row }] : []));
  const reverse = featuresOf(layers[0]).toReversed().join();
  const closes = ([name, layer]: [string, Module]): boolean =>
    isAttention ? !ATTENTION_INPUT.test(name) : featuresOf(layer).join() === reverse;
  const row = named.findLast(closes)?.[1] ?? layers[layers.length - 1];
  return [{ columns: layers.filter((layer) => layer !== row), row }];
}

/** Colwise and then Rowwise, with one all-reduce in all: for an MLP, a gated MLP, an attention block or `nn.MultiheadAttention`. */
export class PairwiseParallel extends ParallelStyle {
  _apply(module: Module, device_mesh: DeviceMesh): void {
    if (module instanceof MultiheadAttention) {
      const [fused, single] = [new Shard(0, { split_factor: 3 }), new Shard(0)];
      const separate = { q_proj_weight: single, k_proj_weight: single, v_proj_weight: single };
      const parameters = { in_proj_weight: fused, in_proj_bias: fused, ...separate, "out_proj.weight": new Shard(1) };
      return shardLayer("PairwiseParallel", this, module, device_mesh, { parameters, output: REPLICATE });
    }
    for (const { columns, row } of pairUp(module)) {
      for (const column of columns) {
        const blocks = featuresOf(column)[1] / featuresOf(row)[0];
        new ColwiseParallel({ split_factor: Number.isInteger(blocks) ? blocks : 1 })._apply(column, device_mesh);
      }
      new RowwiseParallel()._apply(row, device_mesh);
    }
  }
}

export type ParallelizePlan = ParallelStyle | Readonly<Record<string, ParallelStyle>>;

const WILDCARDS: Record<string, string> = { "*": "[^.]*", "?": "[^.]" };
const patternOf = (path: string): RegExp =>
  new RegExp(`^${path.replace(/\W/g, (sign) => WILDCARDS[sign] ?? `\\${sign}`)}$`);

/** Applies a style to `module`, or each style of a plan to the submodules that its path matches, such as `h.*.mlp`. */
export function parallelize_module<M extends Module>(
  module: M,
  device_mesh: DeviceMesh,
  parallelize_plan: ParallelizePlan,
): M {
  checkModule("parallelize_module", module);
  checkMesh("parallelize_module", device_mesh);
  check(
    device_mesh.ndim === 1,
    () => `parallelize_module: needs one dimension of ${device_mesh.toString()}, such as mesh.get("tp")`,
  );
  const entries = Object.entries(isPlainObject(parallelize_plan) ? parallelize_plan : { "": parallelize_plan });
  const modules = module.named_modules();
  const matches = entries.map(([path, style]) => {
    checkGiven(
      style instanceof ParallelStyle,
      "parallelize_module: expected a style such as new ColwiseParallel()",
      style,
    );
    const pattern = patternOf(path);
    const found = modules.filter(([name]) => pattern.test(name) && (name !== "" || path === ""));
    check(
      found.length > 0,
      () => `parallelize_module: ${module.constructor.name} has no submodule that matches "${path}"`,
    );
    return { style, found };
  });
  for (const { style, found } of matches) for (const [, child] of found) style._apply(child, device_mesh);
  return module;
}
