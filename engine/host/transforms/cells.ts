/**
 * The tensors that a transformed function sees. They have no elements: their storage holds a tracer, a view is
 * recomputed from it, and a write replaces it. So the levels below meet pure operations only.
 */
import { followView, writeThroughView } from "../../compiler/functionalize.ts";
import type { Signature } from "../../compiler/signature.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { bind, graphInput, type Node, overwritePrimitive, trace, type Value } from "../../ops/prims/index.ts";
import { call, callOperator } from "../dispatch/dispatcher.ts";
import { operatorNamed } from "../dispatch/operators.ts";
import type { Application, Provider } from "../tensor/call.ts";
import { modes, withModes } from "../tensor/modes.ts";
import type { Storage } from "../tensor/storage.ts";
import type { Numbers } from "../tensor/tape.ts";
import { blankTensor, countWrite, moveToScope, requiresGrad, retain, Tensor } from "../tensor/tensor.ts";
import {
  type BatchLevel,
  checkOpen,
  coreOf,
  levelsOf,
  openLevels,
  shapeOf,
  temporaryModes,
  type Tracer,
} from "./levels.ts";
import { runStep, Step } from "./step.ts";

class Cell implements Provider {
  constructor(
    /** The tensor that `value` stands for; all others on the storage are views of it. */
    readonly root: Tensor,
    public value: Tracer,
  ) {}

  materialize(_: Storage, reason: string): never {
    throw new StateError(`${reason}, which a tensor from inside a torch.func transform does not allow`);
  }

  transform(application: Application): void {
    applyTraced(application);
  }

  plain(tensor: Tensor, reason: string): Tensor {
    const tracer = tracerOf(tensor);
    const levels = levelsOf(tracer);
    levels.forEach(checkOpen);
    const batch = levels.find(({ kind }) => kind === "batch");
    if (batch) throw new StateError(`${reason}, but inside ${batch.name} a tensor has other values for each example`);
    return retain(coreOf(tracer));
  }
}

/** Takes the calls that draw random numbers under `vmap`. */
export const BATCHING: Provider = { materialize: () => undefined, transform: applyTraced };

const cellOf = ({ storage: { provider } }: Tensor): Cell | undefined =>
  provider instanceof Cell ? provider : undefined;

/** Of a tensor from inside a transform: whether it is one example of a batch, and whether any level wants its gradient. */
export function tracedState(tensor: Tensor): { isExample: boolean; requiresGrad: boolean } | undefined {
  if (!cellOf(tensor)) return undefined;
  const tracer = tracerOf(tensor);
  const kinds = levelsOf(tracer).map(({ kind }) => kind);
  return {
    isExample: kinds.includes("batch"),
    requiresGrad: requiresGrad(coreOf(tracer)) || kinds.includes("reverse"),
  };
}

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
const on = (tensor: Tensor): Numbers => ({ device: tensor.storage.device, scalars: [], symbols: [] });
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
  return fill(blankTensor(device, dtype, denseGeometry(shapeOf(tracer))), tracer);
}

function fill(root: Tensor, value: Tracer): Tensor {
  root.storage.provider = new Cell(root, value);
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
  if (!cellOf(target)) {
    if (value instanceof Tensor) return void withModes({ grad: tracked }, () => call("copy_", target, value));
    const base = target.origin?.base ?? target;
    fill(
      base,
      withModes(temporaryModes(), () => call("clone", base)),
    );
  }
  countWrite(target);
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

/** The batch levels whose examples each draw their own random numbers. */
function independentLevels(name: string): BatchLevel[] {
  const levels = openLevels.filter((level) => level.kind === "batch");
  const strict = levels.find(({ randomness }) => randomness === "error");
  if (strict) {
    throw new StateError(
      `${name} draws random numbers inside ${strict.name}: pass { randomness: "different" } or { randomness: "same" }`,
    );
  }
  return levels.filter(({ randomness }) => randomness === "different");
}

const steps = new WeakMap<Signature, Step>();

function compute({ signature, inputs, scalars, device }: Application): Tracer[] {
  const { name } = signature.call.record;
  const step = memoize(steps, signature, () => new Step(name, signature.program.graph));
  const [tracers, invocation] = [inputs.map(tracerOf), { device, scalars, symbols: [] }];
  const levels = signature.draws > 0 ? independentLevels(name) : [];
  if (levels.length === 0) return runStep(step, tracers, invocation);
  const sizes = levels.map(({ size }) => size);
  const count = sizes.reduce((product, size) => product * size);
  const numbers = withModes(temporaryModes(), () => {
    const all = callOperator(operatorNamed("arange"), [[BigInt(count)], { dtype: "int32", device: device.name }]);
    return call("view", all, sizes);
  });
  const example = levels.reduce((inner: Tracer, level): Tracer => ({ level, inner }), numbers);
  return runStep(step.withExampleNumber(count), [...tracers, example], invocation);
}

/** Does an operator call that has traced inputs, or that draws random numbers under `vmap`. */
function applyTraced(application: Application): void {
  const { signature, inputs, outputs } = application;
  const results = signature.computes ? compute(application) : [];
  signature.outputs.forEach((type, index) => {
    const [output, result] = [outputs[index], results[index]];
    // A plain result is no temporary: it becomes the caller's own.
    if (type.kind === "fresh" && result instanceof Tensor) outputs[index] = moveToScope(result, modes().scope);
    else if (type.kind === "fresh") fill(output, result);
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
  });
}
