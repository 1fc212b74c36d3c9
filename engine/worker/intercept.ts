/** Only a worker that races or replaces kernels changes a back end, so that other runs pay nothing for it. */

/** Puts `wrap(method)` in the place of an object's method, and gives the function that undoes that. */
export function intercept<O extends object, K extends keyof O>(
  object: O,
  name: K,
  wrap: (method: O[K]) => O[K],
): () => void {
  const method = object[name];
  object[name] = wrap((method as () => unknown).bind(object) as O[K]);
  return () => void (object[name] = method);
}
