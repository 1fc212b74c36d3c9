/** Python's `with` blocks. A block's modes hold in all of its callback, and never after it. */
import { check } from "../../core/errors.ts";
import { DEFAULT_MODES, enterModes, frontEnd, leaveModes, type Modes, modes } from "../../host/index.ts";
import { bindContext, context, resumeInTask } from "./context.ts";

/** For a synchronous step of the library's own. */
export function withModes<T>(change: Partial<Modes>, step: () => T): T {
  const outer = enterModes(change);
  try {
    return step();
  } finally {
    leaveModes(outer);
  }
}

/** Runs a step eagerly, after a graph break if there is a capture. */
export function withoutCapture<T>(reason: string, step: () => T): T {
  modes().capture?.flush(reason);
  return withModes({ capture: undefined }, step);
}

/** For the library's steps after an await: gives the function that runs one under the modes of now. */
export function saveModes(): <T>(step: () => T) => T {
  const saved = modes();
  return bindContext((step) => {
    const cleared = Object.fromEntries(Object.keys(modes()).map((name) => [name, undefined]));
    return withModes({ ...cleared, ...saved, scope: openScope(saved.scope) }, step);
  });
}

/** Hands out what `next` makes of a promise's value, under the modes of now. */
export function afterwards<T, R>(promise: Promise<T>, next: (value: T) => R | Promise<R>): Promise<R> {
  const step = saveModes();
  return handOut(promise.then((value) => step(() => next(value))));
}

/** A scope that has ended stands for the one around it. */
export function openScope(scope: Modes["scope"]): Modes["scope"] {
  return scope && "successor" in scope ? openScope(scope.successor as Modes["scope"]) : scope;
}

/**
 * Matters only in a page with no async context, where a "shared" block holds for everyone until it settles. The others
 * would harm strangers, and hold only after Brazier's own promises. A "rank" also hides its shared blocks from the rest.
 */
type Reach = "shared" | "own" | "rank";

interface Block {
  /** Undefined once it has ended. */
  change: ((outer: Modes) => Partial<Modes>) | undefined;
  readonly outer: Block | undefined;
  readonly reach: Reach;
  /** A later block lies inside an earlier one. */
  readonly serial: number;
  /** What `setModes` has changed in it. */
  assigned?: Partial<Modes>;
  /** The modes of its synchronous start. */
  entered?: Modes;
}

let ambient = DEFAULT_MODES;
/** The async blocks that have begun and not ended, oldest first. */
const waiting = new Set<Block>();
let known: { readonly innermost: object | undefined; readonly modes: Modes } | undefined;

/** From the outermost to the innermost. */
function around(block: Block | undefined): Block[] {
  return !block ? [] : block.change ? [...around(block.outer), block] : around(block.outer);
}

function blocksInForce(): Block[] {
  const own = around(context.get() as Block | undefined);
  if (context.followsAwaits) return own;
  const rankOf = (blocks: readonly Block[]): Block | undefined => blocks.findLast(({ reach }) => reach === "rank");
  const shared = [...waiting].filter(
    (block) => block.reach === "shared" && [undefined, rankOf(own)].includes(rankOf(around(block))),
  );
  return [...new Set([...shared, ...own])].sort((a, b) => a.serial - b.serial);
}

frontEnd.taskModes = () => {
  if (waiting.size === 0) return ambient;
  const innermost = context.get();
  if (!known || known.innermost !== innermost) {
    const apply = (outer: Modes, { change, assigned }: Block): Modes => ({ ...outer, ...change?.(outer), ...assigned });
    known = { innermost, modes: blocksInForce().reduce(apply, ambient) };
  }
  return known.modes;
};

const reads = new WeakSet<Promise<unknown>>();
let serials = 0;

/** Runs the callback of a public function such as `no_grad`. */
export function withBlock<T>(
  name: string,
  change: Partial<Modes> | ((outer: Modes) => Partial<Modes>),
  body: () => T,
  reach: Reach = "shared",
): T {
  check(typeof body === "function", () => `${name} takes the block as a function: torch.${name}(() => { … })`);
  const changeOf = typeof change === "function" ? change : () => change;
  let outer = context.get() as Block | undefined;
  while (outer && !outer.change) outer = outer.outer;
  const block: Block = { change: changeOf, outer, reach, serial: serials++ };
  const end = (): void => {
    block.change = known = undefined;
    waiting.delete(block);
  };
  let goesOn = false;
  const outerModes = enterModes(changeOf(modes()));
  try {
    block.entered = modes();
    const result = context.run(block, body);
    // A read that is only handed out has no more code to run in the block.
    goesOn = result instanceof Promise && !reads.has(result);
    if (!goesOn) return result;
    waiting.add(block);
    known = undefined;
    return (result as Promise<unknown>).finally(end) as T;
  } finally {
    leaveModes(outerModes);
    block.entered = undefined;
    if (!goesOn) end();
  }
}

/** Changes the modes until the enclosing block ends, or for good outside any. */
export function setModes(change: Partial<Modes>): void {
  const block = blocksInForce().at(-1);
  const before = enterModes(change);
  if (!before) leaveModes(undefined);
  // Inside a step of the library's, such as a hook in a backward pass, it ends with that step.
  else if (before !== block?.entered) return;
  else block.entered = modes();
  if (block) block.assigned = { ...block.assigned, ...change };
  else ambient = { ...ambient, ...change };
  known = undefined;
}

/** Every promise that the library gives to a program passes through here. */
export function handOut<T>(value: T | PromiseLike<T>): Promise<T> {
  let promise = Promise.resolve(value);
  const block = context.get() as Block | undefined;
  if (!context.followsAwaits)
    promise = resumeInTask(promise, () => around(block).findLast(({ reach }) => reach !== "shared"));
  if (block) reads.add(promise);
  return promise;
}
