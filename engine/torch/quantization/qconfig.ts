/** Which observers a layer gets, and which layers get them. */
import { check } from "../../core/errors.ts";
import { checkGiven, keywords } from "../tensor/index.ts";
import { factoryOf, ObserverBase, type ObserverClass, type ObserverFactory } from "./observers.ts";
import { lineageOf } from "./paths.ts";

type Observing = ObserverFactory | ObserverClass;

/** The observers of a layer's input and of its weight, as classes or as what `with_args` gives. */
export class QConfig {
  readonly activation: ObserverFactory;
  readonly weight: ObserverFactory;

  constructor(...args: [activation: Observing, weight: Observing] | [{ activation: Observing; weight: Observing }]) {
    const given = keywords<Record<"activation" | "weight", Observing>>("QConfig", ["activation", "weight"], args);
    [this.activation, this.weight] = (["activation", "weight"] as const).map((name) => {
      const kind = given[name];
      checkGiven(
        typeof kind === "function" && "with_args" in kind,
        `QConfig: ${name} must be an observer's class, or the result of its with_args()`,
        kind,
      );
      return kind.prototype instanceof ObserverBase
        ? factoryOf(kind as unknown as ObserverClass)
        : (kind as ObserverFactory);
    });
  }
}

/** A module's class, or a function such as `F.linear`. */
export type ObjectType = (abstract new (...args: never[]) => unknown) | ((...args: never[]) => unknown);

export function checkQConfig(caller: string, qconfig: unknown): QConfig | null {
  checkGiven(qconfig === null || qconfig instanceof QConfig, `${caller}: expected a QConfig or null`, qconfig);
  return qconfig;
}

/** A name wins over a pattern, that over a type, and that over the global choice. `null` leaves a layer as it is. */
export class QConfigMapping {
  global_qconfig: QConfig | null = null;
  readonly object_type_qconfigs = new Map<ObjectType, QConfig | null>();
  readonly module_name_regex_qconfigs = new Map<string | RegExp, QConfig | null>();
  readonly module_name_qconfigs = new Map<string, QConfig | null>();

  set_global(global_qconfig: QConfig | null): this {
    this.global_qconfig = checkQConfig("set_global", global_qconfig);
    return this;
  }

  set_object_type(object_type: ObjectType, qconfig: QConfig | null): this {
    check(typeof object_type === "function", "set_object_type: expected a module's class or a function");
    this.object_type_qconfigs.set(object_type, checkQConfig("set_object_type", qconfig));
    return this;
  }

  /** The first pattern that matches the start of a module's name applies. */
  set_module_name_regex(module_name_regex: string | RegExp, qconfig: QConfig | null): this {
    this.module_name_regex_qconfigs.set(module_name_regex, checkQConfig("set_module_name_regex", qconfig));
    return this;
  }

  /** It also applies to the modules inside that one. */
  set_module_name(module_name: string, qconfig: QConfig | null): this {
    this.module_name_qconfigs.set(module_name, checkQConfig("set_module_name", qconfig));
    return this;
  }

  /** @internal For the layer at `path`, whose types are listed from the innermost on. */
  find(path: string, types: readonly unknown[]): QConfig | null {
    const named = lineageOf(path).map((name) => this.module_name_qconfigs.get(name));
    const matched = [...this.module_name_regex_qconfigs].filter(([pattern]) => path.search(pattern) === 0);
    const typed = types.map((type) => this.object_type_qconfigs.get(type as ObjectType));
    const choices = [...named, ...matched.map(([, qconfig]) => qconfig), ...typed, this.global_qconfig];
    return choices.find((choice) => choice !== undefined) ?? null;
  }
}
