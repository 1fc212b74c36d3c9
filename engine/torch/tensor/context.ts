/** Carries a value along with a task, across its awaits, as far as the platform allows. */
import { inNextTask } from "../../core/tasks.ts";

const local = globalThis.process?.getBuiltinModule?.("node:async_hooks");
const storage = local && new local.AsyncLocalStorage<object | undefined>();
let current: object | undefined;

export const context = {
  /** Whether every await is followed. The playground sets it: its script transform passes each to `resumeInContext`. */
  followsAwaits: storage !== undefined,

  get: (): object | undefined => (storage ? storage.getStore() : current),

  run<T>(value: object | undefined, body: () => T): T {
    if (storage) return storage.run(value, body);
    const outer = current;
    current = value;
    try {
      return body();
    } finally {
      current = outer;
    }
  },
};

/** A function that runs in the context of now, whenever it is called. */
export function bindContext<A extends unknown[], R>(callback: (...args: A) => R): (...args: A) => R {
  const value = context.get();
  return function (this: unknown, ...args) {
    return context.run(value, () => callback.apply(this, args));
  };
}

function relay<T>(promise: PromiseLike<T>, deliver: (settle: () => void) => void): Promise<T> {
  return new Promise((resolve, reject) =>
    promise.then(
      (value) => deliver(() => resolve(value)),
      (error: unknown) => deliver(() => reject(error)),
    ),
  );
}

/** For a promise that is awaited at once. Microtasks run in order, so exactly the code after the await lies between the two. */
export function resumeInContext<T>(promise: Promise<T>): Promise<T> {
  const value = current;
  if (!value) return promise;
  return relay(promise, (settle) => {
    void Promise.resolve().then(() => (current = value));
    settle();
    void Promise.resolve().then(() => (current = undefined));
  });
}

/** Where awaits are not followed: settles in a task of its own, all of whose microtasks have the value that `choose` gives. */
export function resumeInTask<T>(promise: Promise<T>, choose: () => object | undefined): Promise<T> {
  return relay(promise, (settle) => {
    if (!choose() && !current) return settle();
    const begin = (): void => {
      current = choose();
      settle();
    };
    inNextTask(begin, () => (current = undefined));
  });
}
