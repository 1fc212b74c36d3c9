import { decodeElements } from "../../core/host-array.ts";
import { isPlainObject } from "../../core/tree.ts";
import { ByteReader, checkSize, refuse, wellFormed } from "./bytes.ts";
import { fortranOrder, nestItems, readNumpyData } from "./npy.ts";
import { type PickleRules, PythonName, setItem, Stranger } from "./pickle.ts";
import { asCounts, countOf, isCount, StoredTensor, type StoredType, TorchStorage, WIDTHS } from "./stored-tensor.ts";

/** The pickle fills these two in after it has made them. */
class NumpyType {
  descriptor: string;

  constructor(code: string) {
    this.descriptor = `<${code}`;
  }
}

export class NumpyArray {
  content?: unknown;
}

function numpyData(type: unknown, shape: number[], data: unknown, order?: number[]): unknown {
  wellFormed(type instanceof NumpyType, "a NumPy value has no dtype");
  // The objects of an array are listed row by row, whatever its order.
  if (Array.isArray(data)) {
    wellFormed(data.length === countOf(shape, "a NumPy array"), "a NumPy array lacks some of its objects");
    return nestItems(shape, undefined, (place) => data[place]);
  }
  const reader = new ByteReader(data instanceof Uint8Array ? data : new Uint8Array(), "a NumPy value");
  return readNumpyData(reader, type.descriptor, shape, order);
}

function numpyFromState([, sizes, type, fortran, data]: unknown[]): unknown {
  const shape = asCounts(sizes, "a NumPy array's shape");
  return numpyData(type, shape, data, fortran === true ? fortranOrder(shape) : undefined);
}

/** How protocol 5 writes an array. With `axes`, the sizes are those in memory, which `axes` permutes. */
function numpyFromBuffer([data, type, sizes, order, axes]: unknown[]): unknown {
  const shape = asCounts(sizes, "a NumPy array's shape");
  if (order !== "K" || !axes) return numpyData(type, shape, data, order === "F" ? fortranOrder(shape) : undefined);
  const permutation = asCounts(axes, "a NumPy array's axes");
  const inverse = shape.map((_, axis) => permutation.indexOf(axis));
  wellFormed(permutation.length === shape.length && !inverse.includes(-1), "a NumPy array's axes are malformed");
  const permuted = permutation.map((axis) => shape[axis]);
  return numpyData(type, permuted, data, inverse);
}

function numpyScalar([type, data]: unknown[]): unknown {
  const content = numpyData(type, [], data);
  if (!(content instanceof StoredTensor)) return content;
  const { storage } = content;
  const [value] = decodeElements(storage.elements(), storage.dtype);
  if (storage.dtype === "bool") return value === 1;
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

function rebuildTensor(args: unknown[], type?: StoredType): StoredTensor {
  const [storage, offset, shape, stride, requiresGrad] = args;
  wellFormed(storage instanceof TorchStorage && isCount(offset), "a tensor has no storage");
  storage.holdAs(type ?? storage.stated);
  const [sizes, strides] = [asCounts(shape, "a tensor's shape"), asCounts(stride, "a tensor's stride")];
  countOf(sizes, "a tensor");
  const tensor = new StoredTensor(storage, { sizes: [...sizes], strides: [...strides], offset });
  const flags = args[type ? 7 : 6];
  tensor.requiresGrad = requiresGrad === true;
  tensor.isNegated = isPlainObject(flags) && flags.neg === true;
  tensor.isConjugated = isPlainObject(flags) && flags.conj === true;
  return tensor;
}

/** A tensor of a dtype that has no class of storage. */
function rebuildTypedTensor(args: unknown[]): StoredTensor {
  wellFormed(args[6] instanceof PythonName, "a tensor has no dtype");
  const type = args[6].path.replace(/^torch\./, "");
  if (!Object.hasOwn(WIDTHS, type))
    refuse(`the file holds a tensor of ${args[6].path}, which is not supported. Convert it in PyTorch before saving`);
  return rebuildTensor(args, type as StoredType);
}

function rebuildParameter([data, requiresGrad]: unknown[]): StoredTensor {
  wellFormed(data instanceof StoredTensor, "a parameter has no tensor");
  return Object.assign(new StoredTensor(data.storage, data.layout), {
    requiresGrad: requiresGrad === true,
    isParameter: true,
    isNegated: data.isNegated,
  });
}

function dictionary([items = []]: unknown[]): unknown {
  if (isPlainObject(items)) return items;
  wellFormed(Array.isArray(items) && items.every(Array.isArray), "a dictionary's items are not pairs");
  const result = {};
  for (const [key, value = null] of items) setItem(result, key, value);
  return result;
}

/** Protocol 2 writes bytes as a string of Latin-1 characters. */
function bytesOf([value = ""]: unknown[]): Uint8Array {
  if (value instanceof Uint8Array) return value;
  wellFormed(typeof value === "string", "a bytes object is malformed");
  return Uint8Array.from(value, (character) => character.charCodeAt(0));
}

const first = ([value = []]: unknown[]): unknown => value;
const textOf = (value: unknown): string => (typeof value === "object" ? "" : String(value));
const pathOf = (parts: unknown[]): string => parts.slice(0, 256).map(textOf).join("/").replace(/^\/\//, "/");

/** Every class and function that a file may name, with the plain data that it stands for. */
const STAND_INS = new Map<string, (args: unknown[]) => unknown>(
  Object.entries({
    "torch._utils._rebuild_tensor": rebuildTensor,
    "torch._utils._rebuild_tensor_v2": rebuildTensor,
    "torch._utils._rebuild_tensor_v3": rebuildTypedTensor,
    "torch._utils._rebuild_parameter": rebuildParameter,
    "torch._utils._rebuild_parameter_with_state": rebuildParameter,
    "torch.Size": first,
    "torch.device": (args: unknown[]) => args.slice(0, 2).map(textOf).join(":"),
    "collections.OrderedDict": dictionary,
    "collections.Counter": dictionary,
    "collections.defaultdict": () => ({}),
    "collections.deque": first,
    "torch.torch_version.TorchVersion": first,
    "pathlib.PosixPath": pathOf,
    "pathlib.WindowsPath": pathOf,
    "builtins.set": first,
    "builtins.frozenset": first,
    "builtins.bytes": bytesOf,
    "builtins.bytearray": bytesOf,
    "_codecs.encode": bytesOf,
    "numpy.dtype": ([code]: unknown[]) => new NumpyType(textOf(code)),
    "numpy._core.multiarray.scalar": numpyScalar,
    "numpy._core.multiarray._reconstruct": () => new NumpyArray(),
    "numpy._core.numeric._frombuffer": numpyFromBuffer,
  }),
);

const UNSUPPORTED_TENSORS = /^torch\._utils\._rebuild_(sparse|q|meta|nested)_?tensor/;

/** A small pickle can name one large value again and again; this bounds the work of copying it. */
const MAX_COPIED_ITEMS = 2 ** 28;

/** The rules for one PyTorch pickle. Call `finish` on its value: unless `lenient`, it refuses a file that named anything unknown. */
export function torchRules(
  persistent: PickleRules["persistent"],
  lenient: boolean,
): PickleRules & { finish(value: unknown): void } {
  const namespaces = new WeakSet<object>();
  const modules = new WeakSet<Stranger>();
  let stranger: Stranger | undefined;
  let copied = 0;
  const charge = (value: unknown): void => {
    const weight = typeof value === "string" || value instanceof Uint8Array ? value.length : 0;
    copied += Array.isArray(value) ? 64 * value.length : weight;
    checkSize("the plain data in its pickle", copied, MAX_COPIED_ITEMS);
  };

  function call({ path }: PythonName, args: unknown[]): unknown {
    const name = path
      .replace(/^__builtin__\./, "builtins.")
      .replace(/^numpy\.core\./, "numpy._core.")
      .replace("pathlib._local.", "pathlib.");
    // A tensor that has attributes, or is of a subclass.
    if (
      name === "torch._tensor._rebuild_from_type_v2" &&
      args[0] instanceof PythonName &&
      args[0].path !== path &&
      Array.isArray(args[2])
    )
      return call(args[0], args[2]);
    const standIn = STAND_INS.get(name);
    for (const arg of args.slice(0, 256)) charge(arg);
    if (standIn) return standIn(args);
    if (UNSUPPORTED_TENSORS.test(name)) {
      refuse(
        `the file holds a tensor that is not a dense one of a supported dtype (${name}). Convert it in PyTorch before saving`,
      );
    }
    if (name !== "argparse.Namespace" && name !== "types.SimpleNamespace") {
      const made = new Stranger(name);
      stranger ??= made;
      return made;
    }
    const namespace = {};
    namespaces.add(namespace);
    return namespace;
  }

  function setState(target: unknown, state: unknown): void {
    if (target instanceof Stranger && isPlainObject(state) && "_modules" in state) modules.add(target);
    if (target instanceof NumpyType && Array.isArray(state) && state[1] === ">")
      target.descriptor = `>${target.descriptor.slice(1)}`;
    if (target instanceof NumpyArray && Array.isArray(state)) {
      charge(state[4]);
      target.content = numpyFromState(state);
    }
    if (isPlainObject(target) && namespaces.has(target) && isPlainObject(state)) {
      const entries = Object.entries(state);
      charge(entries);
      for (const [key, value] of entries) setItem(target, key, value);
    }
  }

  function finish(value: unknown): void {
    const unknown = value instanceof Stranger ? value : !lenient && stranger;
    if (!unknown) return;
    const remedy = unknown === value ? "" : "Pass { weights_only: false } to get null in its place. ";
    refuse(
      modules.has(unknown)
        ? `the file holds a whole pickled model (with a ${unknown.className}), which needs its Python code. ` +
            `${remedy}To have its weights, save them: torch.save(model.state_dict(), path)`
        : `the file needs the Python object ${unknown.className}, and loading never runs code. ${remedy}` +
            "Tensors, numbers, strings, lists and dictionaries can be read",
    );
  }

  return { call, setState, persistent, finish };
}
