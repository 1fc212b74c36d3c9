/** The models and tokenizers of `brazier/models`, for the package `transformers`. They load at their first use. */
import { check } from "../../core/errors.ts";
import type { Tensor } from "../../host/index.ts";
import type { PreTrainedModel } from "../../models/pretrained.ts";
import { DownloadError } from "../../protocol/download.ts";
import type { Module } from "../../torch/nn/module.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { Owned } from "../bridge/values.ts";
import { fromLibrary, type Services, waitOn, type Work } from "../bridge/work.ts";
import { callAsync } from "./helpers.ts";

type Callable = (...args: unknown[]) => unknown;

/** `path` is a chain of members. With none, the owner itself is called. */
function methodOf(owner: object, path: readonly string[]): Callable {
  const holder = path.slice(0, -1).reduce<object>((found, name) => Reflect.get(found, name) as object, owner);
  const method: unknown = path.length > 0 ? Reflect.get(holder, path[path.length - 1]) : owner;
  check(typeof method === "function", `Brazier does not have ${path.join(".")}`);
  return (...args) => Reflect.apply(method, holder, args);
}

export const modelServices = {
  *modelLibrary() {
    const library = yield* waitOn(import("../../models/index.ts"));
    const entries = Object.entries(library).filter(([, value]) => "from_pretrained" in value);
    const build = (name: string, config: object): PreTrainedModel => {
      const found = Reflect.get(library, name) as { from_config?(config: object): PreTrainedModel };
      return (
        found.from_config?.(config) ?? (Reflect.construct(found as ObjectConstructor, [config]) as PreTrainedModel)
      );
    };
    const extras = {
      build,
      configOf: (name: string, config: object) => withModes({ device: "meta" }, () => build(name, config).config),
      newCache: () => new library.DynamicCache(),
    };
    return [Object.assign(Object.create(library) as object, extras), entries.map(([name]) => name)];
  },
  readMember: (owner: object, name: string): unknown => Reflect.get(owner, name),
  readSetting(owner: object, name: string) {
    const value: unknown = Reflect.get(owner, name);
    return ["number", "boolean", "string"].includes(typeof value) ? value : null;
  },
  changeConfig(model: Module, change: object) {
    for (const part of model.modules()) if ("config" in part) Object.assign(part.config as object, change);
  },
  writeMember: (owner: object, name: string, value: unknown) => void Reflect.set(owner, name, value),
  callMember: (owner: object, path: string[], args: unknown[]) => fromLibrary(() => methodOf(owner, path)(...args)),
  /** For a method that gives a promise, and may call Python's functions meanwhile. */
  *awaitMember(owner: object, path: string[], args: unknown[]): Work {
    try {
      return new Owned(yield* callAsync(methodOf(owner, path), args));
    } catch (error) {
      throw error instanceof DownloadError ? Object.assign(error, { kind: "OSError" }) : error;
    }
  },
  /** Each module's path and class, and each tensor with whether it is a parameter and with all its names. */
  outlineOf(model: Module) {
    const all = { remove_duplicate: false };
    const names = new Map<Tensor, string[]>();
    for (const [name, tensor] of [...model.named_parameters(all), ...model.named_buffers(all)])
      names.set(tensor, [...(names.get(tensor) ?? []), name]);
    const [parameters, kept] = [new Set<Tensor>(model.parameters()), model.state_dict({ keep_vars: true })];
    return [
      model.named_modules(all).map(([path, module]) => [path, module.constructor.name, module.extra_repr()]),
      [...names].map(([tensor, own]) => [tensor, parameters.has(tensor), own[0] in kept, own]),
    ];
  },
} satisfies Services;
