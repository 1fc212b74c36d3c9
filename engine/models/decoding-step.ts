/** Runs one step of decoding again and again: as one executable where that cannot go stale, and else by its body. */
import { BoundedCache, memoize } from "../core/cache.ts";
import { isPlainObject } from "../core/tree.ts";
import { type CompiledCall, Executable, modes, moveToScope, Storage } from "../host/index.ts";
import { nn, Tensor } from "../index.ts";
import { cacheOf, compileWithShortcut, optionsOf, originalOf, compile } from "../torch/compile/compile.ts";
import { watchModules } from "../torch/nn/watch.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { isBuiltIn } from "../torch/tensor/scope.ts";
import type { StaticCache } from "./cache.ts";

/** From the last tokens to the step's results. All else that changes from step to step is in tensors that it writes. */
export type StepBody = (tokens: Tensor) => Tensor[];
type Runner = (tokens: Tensor, body: StepBody, seen?: (call: CompiledCall) => void) => Tensor[];

/** What the library's own code can see of a model, to tell whether a recording of it still holds. */
class ModelState {
  readonly #modulesChanged: () => boolean;
  readonly #collections = new Set<object>();
  readonly #values: unknown[] = [];
  /** Whether only the library's code runs in it, on plain tensors. That code does the same whenever it sees the same. */
  readonly isVouchedFor: boolean;

  constructor(model: nn.Module) {
    const modules = model.modules();
    this.#modulesChanged = watchModules(modules);
    const gather = (value: unknown): void => {
      if ((!Array.isArray(value) && !isPlainObject(value)) || this.#collections.has(value)) return;
      this.#collections.add(value);
      Object.values(value).forEach(gather);
    };
    for (const module of modules) for (const [, value] of module.fieldEntries()) gather(value);
    this.#visit((value) => this.#values.push(value));
    const isOwn = (value: unknown): boolean =>
      value instanceof Tensor
        ? !value.storage.provider
        : typeof value !== "function" || value instanceof nn.Module || isBuiltIn(value);
    const fields = modules.flatMap((module) => module.fieldEntries().map(([, value]) => value));
    this.isVouchedFor =
      [...this.#values, ...fields, ...modules.map(({ forward }) => forward)].every(isOwn) &&
      modules.every((module) => isBuiltIn(module.constructor) && !module.hasHooks());
  }

  #visit(see: (value: unknown) => unknown): void {
    for (const collection of this.#collections) for (const value of Object.values(collection)) see(value);
  }

  hasChanged(): boolean {
    let [count, differs] = [0, false];
    this.#visit((value) => (differs ||= !Object.is(value, this.#values[count++])));
    return differs || count !== this.#values.length || this.#modulesChanged();
  }
}

/** What a step uploads, such as a table of frequencies, is an input of its executable, and must outlive the step. */
function keepingUploads(body: () => Tensor[]): Tensor[] {
  const [outer, first] = [modes().scope, Storage.count];
  return temporaries(() => {
    const results = body();
    for (const tensor of modes().scope ?? [])
      if (tensor.storage.serial >= first && tensor.storage.buffer) moveToScope(tensor, outer);
    return results;
  });
}

const MAX_RUNNERS = 16;
const runners = new WeakMap<object, BoundedCache<string, Runner>>();

/** A model's compiled steps last from one call of `generate` to the next. Each `kind` has its own, with its sizes built in. */
function runnerFor(model: nn.Module, kind: string, isVouchedFor: boolean): Runner {
  const known = memoize(runners, model, () => new BoundedCache<string, Runner>(MAX_RUNNERS));
  const key = `${kind} ${isVouchedFor}`;
  const found = known.get(key);
  if (found && !cacheOf(found)?.exhausted) return found;
  const step: Runner = (tokens, body) => body(tokens);
  Object.defineProperty(step, "name", { value: `${model.constructor.name}.generate` });
  const runner = isVouchedFor
    ? compileWithShortcut(step, optionsOf(model), ([, , seen], _, viaBody) => {
        const [result, call] = viaBody();
        (seen as Parameters<Runner>[2])?.(call);
        return result;
      })
    : compile(step, optionsOf(model));
  known.set(key, runner);
  return runner;
}

export class DecodingStep {
  #state: ModelState | undefined;
  #executable: Executable | undefined;

  /** `model` may be a compiled one, whose options then hold. `body` must add one token to `cache`. */
  constructor(
    private readonly model: nn.Module,
    private readonly cache: StaticCache,
    private readonly body: StepBody,
    private readonly mayCompile: boolean,
  ) {}

  run(tokens: Tensor): Tensor[] {
    const { model, cache, body } = this;
    const bare = (given: Tensor): Tensor[] => temporaries(() => body(given));
    if (!this.mayCompile) return bare(tokens);
    const original = originalOf(model) as nn.Module;
    if (!this.#state || this.#state.hasChanged()) {
      this.#state = new ModelState(original);
      this.#executable = undefined;
    }
    const kind = `${tokens.device} ${tokens.shape[0]} ${cache.max_cache_len}`;
    const { observer, batching, capture } = modes();
    if (!this.#state.isVouchedFor || !isBuiltIn(cache.constructor) || (observer ?? batching ?? capture))
      // The user's code may keep any tensor, so it is compiled only at their wish.
      return original === model ? bare(tokens) : runnerFor(model, kind, false)(tokens, bare);

    const replayed = this.#executable?.run([tokens]);
    if (replayed) {
      cache.countReplayed(1);
      return replayed;
    }
    let recording: CompiledCall | undefined;
    const recorded = (given: Tensor): Tensor[] => keepingUploads(() => body(given));
    const results = runnerFor(model, kind, true)(tokens, recorded, (call) => (recording = call));
    this.#executable = recording?.only && Executable.of(recording.only, [tokens], results);
    return results;
  }
}
