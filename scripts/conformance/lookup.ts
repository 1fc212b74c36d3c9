import * as torch from "../../engine/index.ts";
import { demand } from "./suite.ts";

export type Callable = (...args: unknown[]) => unknown;

/** The public function or class that a recording names, such as `nn.functional.gelu`. */
export function lookup<T = Callable>(path: string): T {
  const found = path.split(".").reduce<unknown>((owner, name) => Reflect.get(Object(owner), name), torch);
  demand(typeof found === "function", `torch.${path} is missing`);
  return found as T;
}

export function construct<T>(path: string, ...args: unknown[]): T {
  return new (lookup<new (...args: unknown[]) => T>(path))(...args);
}
