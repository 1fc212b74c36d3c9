/** `torch.distributions`. Python holds the way to an object, which is followed anew at each use, so nothing is kept here. */
import { isPlainObject } from "../../core/tree.ts";
import * as distributions from "../../torch/distributions/index.ts";
import { fromLibrary, type Services } from "../bridge/work.ts";

const { Distribution, Transform, constraints } = distributions;

/** From the namespace on: a name gets a member, and a list calls the last one. */
type Path = readonly (string | readonly unknown[])[];

const isClass = (value: unknown): boolean =>
  [Distribution, Transform].some((Base) => Object(value).prototype instanceof Base);

function argumentOf(given: unknown): unknown {
  if (Array.isArray(given)) return given.map(argumentOf);
  if (!isPlainObject(given)) return given;
  if (given.path) return follow(given.path as Path);
  return Object.fromEntries(Object.entries(given).map(([name, each]) => [name, argumentOf(each)]));
}

function follow(path: Path): unknown {
  let [owner, value]: unknown[] = [undefined, distributions];
  for (const step of path) {
    if (typeof step === "string") [owner, value] = [value, Reflect.get(Object(value), step)];
    else if (isClass(value)) value = Reflect.construct(value as new () => object, step.map(argumentOf));
    else value = Reflect.apply(value as () => unknown, owner, step.map(argumentOf));
  }
  return value;
}

/** An object that stays here is given by its kind, with the numbers that Python needs at once. */
function described(value: unknown): unknown {
  if (value instanceof Distribution) {
    const { batch_shape, event_shape, has_rsample, has_enumerate_support } = value;
    return { kind: value.constructor.name, batch_shape, event_shape, has_rsample, has_enumerate_support };
  }
  if (value instanceof Transform) return { kind: "Transform", bijective: value.bijective };
  if (value instanceof constraints.Constraint)
    return { kind: "Constraint", event_dim: value.event_dim, is_discrete: value.is_discrete };
  if (typeof value === "function") return { kind: "function" };
  if (value === undefined) return { kind: "absent" };
  if (Array.isArray(value)) return value.map(described);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, described(each)]));
}

export const distributionServices = {
  distribution: (path: Path) => fromLibrary(() => described(follow(path))),
} satisfies Services;
