/** `model.py`: a class for each kind of module, with the same children and parameter names. */
import { originalOf } from "../torch/compile/compile.ts";
import { memoize } from "../core/cache.ts";
import { memberOf } from "../torch/nn/fields.ts";
import * as nn from "../torch/nn/index.ts";
import type { Tensor } from "../torch/tensor/index.ts";
import { BodyWriter, type Surroundings } from "./body.ts";
import { argumentHints, type Functions, parameterNames } from "./functions.ts";
import { builtinConstructor } from "./layers.ts";
import { HELPERS } from "./operators.ts";
import { access, containerName, isNumbered, keysOf } from "./paths.ts";
import { cannotExport, importsFor, indent, isIdentifier, literal, namer, sourceFile } from "./python.ts";
import type { ModuleCall, Value } from "./trace.ts";

const emptyLike = ({ shape, dtype }: Tensor): string =>
  `torch.empty(${shape.length === 0 ? "()" : shape.join(", ")}${dtype === "float32" ? "" : `, dtype=torch.${dtype}`})`;

function listOf(items: readonly string[]): string {
  const isUniform = items.length > 1 && items.every((item) => item === items[0]);
  return isUniform ? `[${items[0]} for _ in range(${items.length})]` : `[${items.join(", ")}]`;
}

const dictOf = (keys: readonly string[], items: readonly string[]): string =>
  `{${keys.map((key, at) => `${literal(key)}: ${items[at]}`).join(", ")}}`;

const LOADER = `def load_model(folder: Path = FOLDER) -> nn.Module:
    """The model with its exported weights, on the CPU."""
    model = build_model()
    model.load_state_dict(load_file(folder / "model.safetensors"))`;

const LOADING_CONSTANTS = `    for name, tensor in load_file(folder / "constants.safetensors").items():
        model.get_buffer(name).copy_(tensor)`;

export class ModelFile implements Surroundings {
  /** For each module: the source of each method after its name, and that name. */
  private readonly methods = new Map<nn.Module, Map<string, string>>();
  private readonly methodNames = new Map<ModuleCall, string>();
  private readonly constants = new Map<nn.Module, Map<Tensor, string>>();
  /** By all of their source but the name. */
  private readonly classes = new Map<string, string>();
  private readonly definitions: string[] = [];
  private readonly className = namer(["Path", "OrderedDict", "FOLDER"], "");

  constructor(readonly functions: Functions) {}

  methodFor(call: ModuleCall): string {
    return memoize(this.methodNames, call, () => {
      const hints = argumentHints(call.args, parameterNames((Object.getPrototypeOf(call.module) as nn.Module).forward));
      const source = new BodyWriter(this, call, "self", hints).write().join("\n");
      const own = memoize(this.methods, call.module, () => new Map<string, string>());
      return memoize(own, source, () => (own.size === 0 ? "forward" : `forward_${own.size + 1}`));
    });
  }

  constantName(module: nn.Module, { tensor }: Value): string {
    if (!tensor.storage.buffer && !tensor.storage.provider)
      throw cannotExport(
        `${module.constructor.name} keeps a tensor from one call to the next: run the model once before the export`,
      );
    const own = memoize(this.constants, module, () => new Map<Tensor, string>());
    return memoize(own, tensor, () => `constant_${own.size}`);
  }

  /** What no `state_dict` holds, by the name of its buffer. */
  unsavedTensors(): Record<string, Tensor> {
    const { root } = this.functions;
    const saved = root.state_dict({ keep_vars: true });
    const constants = root
      .named_modules({ remove_duplicate: false })
      .flatMap(([path, module]) =>
        [...(this.constants.get(originalOf(module) as nn.Module) ?? [])].map(
          ([tensor, name]) => [path ? `${path}.${name}` : name, tensor] as const,
        ),
      );
    const buffers = root.named_buffers({ remove_duplicate: false }).filter(([name]) => !(name in saved));
    return Object.fromEntries([...buffers, ...constants].map(([name, tensor]) => [name, tensor.detach()]));
  }

  /** Python that makes a module, a parameter, or an array or object of them. Undefined for anything else. */
  private make(item: unknown): string | undefined {
    if (item instanceof nn.Parameter)
      return `nn.Parameter(${emptyLike(item)}${item.is_floating_point() ? "" : ", requires_grad=False"})`;
    if (item instanceof nn.Module) {
      const module = originalOf(item) as nn.Module;
      const container = containerName(module);
      return container
        ? this.makeContainer(container, module, keysOf(module))
        : (builtinConstructor(module) ?? `${this.classOf(module)}()`);
    }
    if (
      typeof item !== "object" ||
      item === null ||
      (!Array.isArray(item) && Object.getPrototypeOf(item) !== Object.prototype)
    )
      return undefined;
    const probe = Object.assign(new nn.Module(), { item });
    const [modules, parameters] = [
      probe.named_children(),
      probe.named_parameters({ recurse: false, remove_duplicate: false }),
    ];
    if (modules.length + parameters.length === 0) return undefined;
    const keys = Object.keys(item).filter((key) => this.make(Reflect.get(item, key)) !== undefined);
    const areParameters = keys.map((key) => Reflect.get(item, key) instanceof nn.Parameter);
    if (areParameters.includes(true) && areParameters.includes(false))
      throw cannotExport("an array or a plain object mixes parameters with modules: make it a module");
    return this.makeContainer(
      `${areParameters[0] ? "Parameter" : "Module"}${Array.isArray(item) && isNumbered(keys) ? "List" : "Dict"}`,
      item,
      keys,
    );
  }

  private makeContainer(kind: string, holder: object, keys: readonly string[]): string {
    const items = keys.map((key) => this.make(memberOf(holder, key)) as string);
    if (kind !== "Sequential") return `nn.${kind}(${kind.endsWith("List") ? listOf(items) : dictOf(keys, items)})`;
    if (!isNumbered(keys)) return `nn.Sequential(OrderedDict(${dictOf(keys, items)}))`;
    return `nn.Sequential(${listOf(items).includes(" for _ in ") && items.every((item) => item === items[0]) ? `*${listOf(items)}` : items.join(", ")})`;
  }

  private constantLines(self: string, module: nn.Module): string[] {
    return [...(this.constants.get(module) ?? [])].map(
      ([tensor, name]) => `${self}.register_buffer("${name}", ${emptyLike(tensor)}, persistent=False)`,
    );
  }

  private classOf(module: nn.Module): string {
    const saved = new Set(Object.keys(module.state_dict({ keep_vars: true })));
    const buffers = new Map(module.named_buffers({ recurse: false, remove_duplicate: false }));
    const fields = Object.entries(module).flatMap(([name, item]) => {
      const buffer = buffers.get(name);
      if (buffer)
        return [
          `self.register_buffer(${literal(name)}, ${emptyLike(buffer)}${saved.has(name) ? "" : ", persistent=False"})`,
        ];
      const made = this.make(item);
      if (!made) return [];
      return [
        isIdentifier(name)
          ? `self.${name} = ${made}`
          : `self.${item instanceof nn.Parameter ? "register_parameter" : "add_module"}(${literal(name)}, ${made})`,
      ];
    });
    const methods = [...(this.methods.get(module) ?? [])].map(([source, name]) => `\n\ndef ${name}${source}`);
    const members =
      [
        "def __init__(self) -> None:",
        ...indent(["super().__init__()", ...fields, ...this.constantLines("self", module)]),
      ].join("\n") + methods.join("");
    const source = indent(members.split("\n")).join("\n");
    return memoize(this.classes, `${module.constructor.name}\n${source}`, () => {
      const name = this.className(module.constructor.name || "Anonymous");
      this.definitions.push(`class ${name}(nn.Module):\n${source}`);
      return name;
    });
  }

  /** What no constructor says: ties, frozen parameters, and the modes. */
  private adjustments(): string[] {
    const { root, paths } = this.functions;
    const at = (path: string): string => access("model", root, path);
    const modules = root
      .named_modules({ remove_duplicate: false })
      .map(([path, module]) => [path, originalOf(module)] as const);
    const tied: string[] = [];
    const ties = [
      ...modules,
      ...root.named_parameters({ remove_duplicate: false }),
      ...root.named_buffers({ remove_duplicate: false }),
    ].flatMap(([path, item]) => {
      const first = paths.within(root).get(item) ?? path;
      if (first === path || tied.some((above) => path.startsWith(`${above}.`))) return [];
      tied.push(path);
      return [
        at(path).startsWith("getattr(") && at(path).endsWith(")")
          ? `set${at(path).slice(3, -1)}, ${at(first)})`
          : `${at(path)} = ${at(first)}`,
      ];
    });
    const frozen = root
      .named_parameters()
      .flatMap(([path, parameter]) =>
        parameter.requires_grad || !parameter.is_floating_point() ? [] : [`${at(path)}.requires_grad_(False)`],
      );
    const modeOf = new Map(root.named_modules().map(([path, { training }]) => [path, training]));
    const modes = [...modeOf].flatMap(([path, training]) => {
      const inherited =
        path === ""
          ? true
          : ([...modeOf].findLast(([above]) => above === "" || path.startsWith(`${above}.`))?.[1] ?? true);
      return training === inherited ? [] : [`${at(path)}.${training ? "train" : "eval"}()`];
    });
    return [...ties, ...frozen, ...modes];
  }

  /** Call it after the step has been written, which defines the methods. */
  write(summary: string, step: string): string {
    const { root } = this.functions;
    const made = this.make(root) as string;
    const lines = [...(made.startsWith("nn.") ? this.constantLines("model", root) : []), ...this.adjustments()];
    const builder = [
      "def build_model() -> nn.Module:",
      ...indent([
        '"""The module tree, without its weights."""',
        ...(lines.length > 0 ? [`model = ${made}`, ...lines, "return model"] : [`return ${made}`]),
      ]),
    ];
    const helpers = Object.entries(HELPERS).flatMap(([name, source]) =>
      [step, ...this.definitions].some((text) => text.includes(`${name}(`)) ? [source] : [],
    );
    const loader = [
      LOADER,
      ...(Object.keys(this.unsavedTensors()).length > 0 ? [LOADING_CONSTANTS] : []),
      "    return model",
    ].join("\n");
    const blocks = [...helpers, ...this.definitions, builder.join("\n"), loader];
    const imports = importsFor(blocks.join("\n"), [
      ["OrderedDict", "collections"],
      ["Path", "pathlib"],
      [""],
      ["torch"],
      ["torch.nn.functional as F"],
      ["load_file", "safetensors.torch"],
      ["Tensor", "torch"],
      ["nn", "torch"],
    ]);
    return sourceFile([`"""${summary}"""\n\n${imports}\n\nFOLDER = Path(__file__).parent`, ...blocks]);
  }
}
