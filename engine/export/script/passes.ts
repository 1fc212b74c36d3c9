/** Follows the calls that a script makes itself, and turns those behind a loss into a function that can be traced. */
import { memoize } from "../../core/cache.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { type BoundCall, dispatch, modes, requiresGrad } from "../../host/index.ts";
import { type Module, Parameter } from "../../torch/nn/index.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { isTensor, keep, type Tensor } from "../../torch/tensor/index.ts";

/** What a call did. It holds no tensor, so that remembering a pass keeps no activations. */
interface Action {
  readonly module?: Module;
  /** Equal for calls that do the same. */
  readonly key: string;
  /** Does it again, on other tensors. */
  readonly replay: (inputs: readonly Tensor[]) => unknown;
}

interface Call {
  readonly order: number;
  readonly action: Action;
  readonly inputs: readonly Tensor[];
  readonly outputs: readonly Tensor[];
  /** Whether it comes from something that is being trained, even through `detach`. */
  readonly isLearned: boolean;
  /** The calls that made or last changed its inputs. */
  sources: readonly Call[];
}

/** The way from one batch to its loss. */
export interface Pass {
  readonly order: number;
  /** The modules with parameters that it calls, and all the parameters that it has. */
  readonly modules: readonly Module[];
  readonly parameters: ReadonlySet<Tensor>;
  readonly batch: readonly Tensor[];
  /** Whether it takes something that an earlier step has computed. */
  readonly carries: boolean;
  /** One for each call. */
  readonly keys: readonly string[];
  readonly step: (batch: readonly Tensor[]) => unknown;
  /** Puts back the modes in which it ran: a script often ends with `eval()`. */
  readonly restoreModes: () => void;
}

export const tensorsIn = (tree: unknown): Tensor[] => leavesOf(tree).filter(isTensor);

const TENSOR = Symbol("a tensor");
const serials = new WeakMap<Module, number>();
let modulesSeen = 0;

export function moduleAction(module: Module, args: readonly unknown[]): Action {
  const template = mapLeaves(args, (leaf) => (isTensor(leaf) ? TENSOR : leaf));
  const plain = leavesOf(template).filter((leaf) => ["number", "boolean", "string"].includes(typeof leaf));
  return {
    module,
    key: `${module.constructor.name} ${memoize(serials, module, () => modulesSeen++)} ${plain.join()}`,
    replay(tensors) {
      let next = 0;
      return Reflect.apply(
        module,
        undefined,
        mapLeaves(template, (leaf) => (leaf === TENSOR ? tensors[next++] : leaf)) as unknown[],
      );
    },
  };
}

export function operatorAction(given: BoundCall, result: unknown): Action {
  const call = { ...given, tensors: [] };
  const { name } = call.form.record;
  const key = `${name} ${call.key} ${call.scalars.join()}`;
  // A check of our own, which gives its first tensor.
  if (name === "_unambiguous") return { key, replay: ([input]) => input };
  const shape = isTensor(result) ? result.shape : [];
  // A script computes such sizes from its batch size, which would then be fixed.
  if ((name === "view" || name === "reshape") && shape.length > 0 && !shape.includes(0))
    return { key, replay: ([input]) => input.reshape([-1, ...shape.slice(1)]) };
  return { key, replay: (tensors) => dispatch({ ...call, scalars: [...call.scalars], tensors: [...tensors] }) };
}

/** Reshaping the targets belongs to the step. Picking them from a data set does not. */
const reshapes = ({ inputs, outputs }: Call): boolean =>
  inputs.length === 1 && inputs[0].numel() === outputs[0].numel();
const hasWeights = (module: Module | undefined): module is Module => (module?.parameters().length ?? 0) > 0;

function flagsOf(modules: readonly Module[], parameters: Iterable<Tensor>): () => void {
  const training = modules.flatMap((module) => module.modules()).map((module) => [module, module.training] as const);
  const trained = [...parameters].map((parameter) => [parameter, parameter.requires_grad] as const);
  return () => {
    for (const [module, flag] of training) module.training = flag;
    for (const [parameter, flag] of trained) if (parameter.requires_grad !== flag) parameter.requires_grad_(flag);
  };
}

/** The calls as a function of the batch. Tensors are known by numbers, the batch's first. */
function programOf(calls: readonly Call[], batch: readonly Tensor[], loss: Tensor): Pass["step"] {
  const numbers = new Map(batch.map((tensor, at) => [tensor, at]));
  const numberOf = (tensor: Tensor): number => memoize(numbers, tensor, () => numbers.size);
  const program = calls.map(({ action, inputs, outputs }) => ({
    action,
    inputs: inputs.map((input) => (input instanceof Parameter ? input : numberOf(input))),
    outputs: outputs.map(numberOf),
  }));
  return interpreter(program, numberOf(loss));
}

const interpreter =
  (
    program: readonly { action: Action; inputs: (Tensor | number)[]; outputs: number[] }[],
    result: number,
  ): Pass["step"] =>
  (batch) => {
    const now = [...batch];
    for (const { action, inputs, outputs } of program) {
      const given = inputs.map((input) => (typeof input === "number" ? now[input] : input));
      tensorsIn(action.replay(given)).forEach((output, at) => (now[outputs[at]] = output));
    }
    return now[result];
  };

/** Makes the action run under the modes of now, such as autocast. */
function underModes(action: Action): Action {
  const { grad, settings } = modes();
  return { ...action, replay: (inputs) => withModes({ grad, settings }, () => action.replay(inputs)) };
}

export class CallLog {
  private readonly producers = new WeakMap<Tensor, Call>();
  /** How many calls there have been. */
  clock = 0;
  private firstPass = Infinity;

  add(action: Action, inputs: readonly Tensor[], result: unknown): void {
    const outputs = tensorsIn(result);
    if (outputs.length === 0 || outputs.some((output) => output instanceof Parameter)) return;
    const sources = inputs.flatMap((input) => this.producers.get(input) ?? []);
    const isLearned = outputs.some(requiresGrad) || sources.some((source) => source.isLearned);
    const call = { order: this.clock++, action: underModes(action), inputs, outputs, sources, isLearned };
    // A scope may end between this call and the backward pass.
    if (action.module || isLearned || (modes().grad && reshapes(call)))
      for (const input of inputs) if (!requiresGrad(input) && !input.disposed) keep(input);
    for (const output of outputs) this.producers.set(output, call);
  }

  /** The calls behind `loss`, from the first that uses weights. What came before `since` and has no history is data. */
  passOf(loss: Tensor, since = 0): Pass | undefined {
    const behind = new Set([this.producers.get(loss)].filter((call) => call !== undefined));
    let carries = false;
    for (const call of behind) {
      carries ||= call.sources.some(({ order, isLearned }) => isLearned && order > this.firstPass && order < since);
      call.sources = call.sources.filter(({ order, outputs }) => order >= since || outputs.some(requiresGrad));
      for (const source of call.sources) behind.add(source);
    }
    const ordered = [...behind].sort((a, b) => a.order - b.order);
    const learned = new Set<Call>();
    for (const call of ordered) {
      const usesWeights = hasWeights(call.action.module) || call.inputs.some((input) => input instanceof Parameter);
      if (usesWeights || call.sources.some((source) => learned.has(source))) learned.add(call);
    }
    const [first] = learned;
    if (!first) return undefined;
    const needed = new Set(learned);
    for (const call of needed)
      for (const source of call.sources) if (reshapes(source) && source.order > first.order) needed.add(source);
    const calls = ordered.filter((call) => needed.has(call));
    const made = new Set(calls.flatMap(({ inputs, outputs }) => outputs.filter((output) => !inputs.includes(output))));
    const given = [...new Set(calls.flatMap(({ inputs }) => inputs))].filter((input) => !made.has(input));
    const batch = given.filter((input) => !(input instanceof Parameter));
    for (const tensor of batch) if (!tensor.disposed) keep(tensor);
    const modules = [...new Set(calls.map(({ action }) => action.module).filter(hasWeights))];
    const parameters = new Set<Tensor>([
      ...modules.flatMap((module) => module.parameters()),
      ...given.filter((input) => input instanceof Parameter),
    ]);
    this.firstPass = Math.min(this.firstPass, this.clock);
    return {
      order: this.clock++,
      carries,
      modules,
      parameters,
      batch,
      keys: calls.map(({ action }) => action.key),
      step: programOf(calls, batch, loss),
      restoreModes: flagsOf(modules, parameters),
    };
  }
}
