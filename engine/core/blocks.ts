/** Python's `with` blocks, which always nest. Async callbacks need not, so that is checked. */
import { check, StateError } from "./errors.ts";
import { isEnginePromise, type Modes, modes, type OpenBlock, withModes } from "./modes.ts";

/** The async blocks that have begun and not ended. */
const open = new Set<OpenBlock>();

function isInside(block: OpenBlock | undefined, outer: OpenBlock): boolean {
  return block !== undefined && (block === outer || isInside(block.outer, outer));
}

/** Runs the callback of a public function such as `no_grad`. */
export function withBlock<T>(name: string, change: Partial<Modes>, body: () => T): T {
  check(typeof body === "function", () => `${name} takes the block as a function: torch.${name}(() => { … })`);
  const block: OpenBlock = { name, outer: modes().block, rank: modes().rank };
  return withModes({ ...change, block }, () => {
    const result = body();
    // A read that is only handed out has no more code to run in the block.
    if (!(result instanceof Promise) || isEnginePromise(result)) return result;
    const other = [...open].find(
      (each) => each.rank === block.rank && !isInside(block, each) && !isInside(each, block),
    );
    if (other) {
      result.catch(() => undefined);
      return Promise.reject(
        new StateError(
          `an async ${name} block overlaps an async ${other.name} block without nesting in it: await one before the other begins. ` +
            "After a promise that is not Brazier's, such as fetch's, code is outside its block: await that before the block",
        ),
      ) as T;
    }
    const close = (): boolean => open.delete(block);
    open.add(block);
    result.then(close, close);
    return result;
  });
}
