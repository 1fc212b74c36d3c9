/**
 * The tensors that a transformed function sees. They have no elements: their storage holds a tracer, a view is
 * recomputed from it, and a write replaces it. So the levels below meet pure operations only.
 */
import { followView, writeThroughView } from "../../compiler/functionalize.ts";
import type { Signature } from "../../compiler/signature.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { modes, withModes } from "../../core/modes.ts";
import { bind, graphInput, type Node, overwritePrimitive, trace, type Value } from "../../ops/prims/index.ts";
import type { Invocation } from "../dispatch/executor.ts";
import { operator } from "../dispatch/operators.ts";
import { Storage, type Traced } from "../tensor/storage.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { TracedCall } from "../dispatch/transforms.ts";
import {
  asTemporaries,
  type BatchLevel,
  checkOpen,
  coreOf,
  handOver,
  levelsOf,
  openLevels,
  shapeOf,
  type Tracer,
} from "./levels.ts";
import { runStep, Step } from "./step.ts";

class Cell implements Traced {
  constructor(
    /** The tensor that `value` stands for; all others on the storage are views of it. */
    readonly root: Tensor,
    public value: Tracer,
  ) {}

  elementsOf(tensor: Tensor, reason: string): Tensor {
    const tracer = tracerOf(tensor);
    const levels = levelsOf(tracer);
    levels.forEach(checkOpen);
    const batch = levels.find(({ kind }) => kind === "batch");
    if (batch) throw new StateError(`${reason}, but inside ${batch.name} a tensor has other values for each example`);
    return coreOf(tracer);
  }

  isReadable(tensor: Tensor): boolean {
    return levelsOf(tracerOf(tensor)).every(({ kind }) => kind !== "batch");
  }

  requiresGrad(tensor: Tensor): boolean {
    const tracer = tracerOf(tensor);
    return coreOf(tracer).requires_grad || levelsOf(tracer).some(({ kind }) => kind === "reverse");
  }
}

const cellOf = (tensor: Tensor): Cell | undefined => tensor.storage.traced as Cell | undefined;

/** How a tensor follows from its cell's root. Equal keys mean equal steps. */
interface Route {
  readonly steps: readonly Node[];
  readonly key: string;
  /** Whether no part of it was taken under `no_grad`. */
  readonly tracked: boolean;
  readonly detached: boolean;
}

const HERE: Route = { steps: [], key: "", tracked: true, detached: false };
/** Autograd forgets where a detached view came from. */
const detachedRoutes = new WeakMap<Tensor, Route>();

function routeOf(tensor: Tensor, root: Tensor): Route {
  if (tensor === root) return HERE;
  const { origin } = tensor;
  if (origin) {
    const start = routeOf(origin.base, root);
    const tracked = start.tracked && origin.tracked;
    return { steps: [...start.steps, ...origin.steps], key: start.key + origin.key, tracked, detached: start.detached };
  }
  const known = detachedRoutes.get(tensor);
  if (known) return known;
  if (tensor.geometry === root.geometry && tensor.offset === root.offset) return { ...HERE, detached: true };
  throw new StateError(
    "a tensor was overwritten inside a torch.func transform while a detached view of it existed: clone() that view",
  );
}

const viewSteps = new BoundedCache<string, Step>(1024);
const inputLike = ({ dtype, geometry }: Tensor): Value => graphInput({ dtype, sizes: geometry.sizes });
const on = (tensor: Tensor): Invocation => ({ device: tensor.storage.device, scalars: [], symbols: [] });
const typeKey = ({ dtype, geometry }: Tensor): string => `${dtype}${geometry.id}`;
const lastReads = new WeakMap<Tensor, { readonly of: Tracer; readonly value: Tracer }>();

/** What a tensor stands for now. */
export function tracerOf(tensor: Tensor): Tracer {
  const cell = cellOf(tensor);
  if (!cell) return tensor;
  const { root, value: of } = cell;
  if (tensor === root) return of;
  const last = lastReads.get(tensor);
  if (last?.of === of) return last.value;
  const { steps, key, tracked, detached } = routeOf(tensor, root);
  const build = (): Value[] => [followView(detached ? inputLike(root).detach() : inputLike(root), steps)];
  const step = memoize(viewSteps, `${typeKey(root)}${detached}${key}`, () => new Step("view", trace(build), true));
  const [value] = withModes({ grad: tracked }, () => runStep(step, [of], on(root)));
  lastReads.set(tensor, { of, value });
  return value;
}

/** A tensor that stands for the tracer. */
export function tensorOf(tracer: Tracer): Tensor {
  if (tracer instanceof Tensor) return tracer;
  const { device, dtype } = coreOf(tracer).storage;
  return fill(new Tensor(new Storage(device, dtype), denseGeometry(shapeOf(tracer))), tracer);
}

function fill(root: Tensor, value: Tracer): Tensor {
  root.storage.traced = new Cell(root, value);
  return root;
}

function write(target: Tensor, value: Tracer, tracked: boolean): void {
  const { storage } = target;
  const level = levelsOf(value).find(({ firstStorage }) => storage.serial < firstStorage);
  if (level) {
    throw new StateError(
      `a tensor from outside ${level.name} cannot be overwritten with a value that depends on its inputs: ` +
        "pass that tensor in as an argument, or use the operator that returns a new tensor",
    );
  }
  if (!storage.traced) {
    if (value instanceof Tensor) return void withModes({ grad: tracked }, () => target.copy_(value));
    const base = target.origin?.base ?? target;
    fill(
      base,
      asTemporaries(() => base.clone()),
    );
  }
  storage.version++;
  const cell = cellOf(target) as Cell;
  const route = routeOf(target, cell.root);
  const keepsHistory = !tracked || !route.tracked || route.detached;
  if (route.steps.length === 0 && !keepsHistory) return void (cell.value = value);
  const build = (): Value[] => {
    const old = inputLike(cell.root);
    const written = writeThroughView(old, route.steps, inputLike(target));
    return [keepsHistory ? bind(overwritePrimitive, [old, written.detach()], undefined) : written];
  };
  const step = memoize(
    viewSteps,
    `write ${typeKey(cell.root)}${keepsHistory}${route.key}`,
    () => new Step("write", trace(build)),
  );
  [cell.value] = withModes({ grad: true }, () => runStep(step, [cell.value, value], on(target)));
}

const arange = operator<(end: number, options: object) => Tensor>("arange");

/** The batch levels whose examples each draw their own random numbers. */
function independentLevels(name: string): BatchLevel[] {
  const levels = openLevels().filter((level) => level.kind === "batch");
  const strict = levels.find(({ randomness }) => randomness === "error");
  if (strict) {
    throw new StateError(
      `${name} draws random numbers inside ${strict.name}: pass { randomness: "different" } or { randomness: "same" }`,
    );
  }
  return levels.filter(({ randomness }) => randomness === "different");
}

const steps = new WeakMap<Signature, Step>();

function compute({ signature, inputs, scalars, device }: TracedCall): Tracer[] {
  const { name } = signature.call.record;
  const step = memoize(steps, signature, () => new Step(name, signature.program.graph));
  const [tracers, invocation] = [inputs.map(tracerOf), { device, scalars, symbols: [] }];
  const levels = signature.draws > 0 ? independentLevels(name) : [];
  if (levels.length === 0) return runStep(step, tracers, invocation);
  const sizes = levels.map(({ size }) => size);
  const count = sizes.reduce((product, size) => product * size);
  const numbers = asTemporaries(() => arange(count, { dtype: "int32", device: device.name }).view(sizes));
  const example = levels.reduce((inner: Tracer, level): Tracer => ({ level, inner }), numbers);
  return runStep(step.withExampleNumber(count), [...tracers, example], invocation);
}

/** Does an operator call that has traced inputs, or that draws random numbers under `vmap`. */
export function applyTraced(application: TracedCall): Tensor[] {
  const { signature, inputs, outputs } = application;
  const results = signature.computes ? compute(application) : [];
  return signature.outputs.map((type, index) => {
    const [output, result] = [outputs[index], results[index]];
    if (type.kind === "fresh") return result instanceof Tensor ? handOver(result) : fill(output, result);
    if (type.kind === "write") write(output, result, type.tracked && modes().grad);
    const cell = cellOf(output);
    if (type.kind === "view" && type.detached && cell) {
      const start = routeOf(inputs[type.input], cell.root);
      const key = `${start.key}/${signature.id}.${index}`;
      detachedRoutes.set(output, {
        steps: [...start.steps, ...type.steps],
        key,
        tracked: start.tracked,
        detached: true,
      });
    }
    return output;
  });
}
