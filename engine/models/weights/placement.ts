/** Gives each weight its memory, and writes a checkpoint there a few rows at a time. */

import { check, OutOfMemoryError } from "../../core/errors.ts";
import type { HostArray } from "../../core/host-array.ts";
import { range } from "../../core/layout.ts";
import { blockLength } from "../../core/packing.ts";
import { deviceNamed, fromHost } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { nn, type Tensor } from "../../index.ts";
import { showSize } from "../../protocol/download.ts";
import { ballast } from "../../protocol/ranged-file.ts";
import { isTransposedLinear } from "../../torch/nn/linear.ts";
import { swapInPlace } from "../../torch/quantization/swap.ts";
import { temporaries } from "../../torch/tensor/index.ts";
import type { RunStep } from "../../torch/tensor/scope.ts";
import { type Checkpoint, chunksOf, rowsOf, type TensorType } from "./checkpoint.ts";
import type { Entry, StoredPart } from "./entries.ts";
import * as layers from "./layers.ts";
import type { MatrixLayer, Parts, Quantization } from "./layers.ts";
import { inSlabs } from "./slabs.ts";

export interface Wishes {
  readonly device: torch.device;
  readonly quantization?: Quantization | null;
  /** The names of the layers that stay in floating point. */
  readonly spared?: RegExp;
  /** The names of the layers whose input is quantized too. */
  readonly dynamic?: readonly string[];
}

/** How one of the model's tensors will be held. */
export interface Placement {
  readonly tensor: Tensor;
  readonly entry: Entry | undefined;
  readonly types: Parts<TensorType>;
  /** The layers that have it as their weight, by name, if nothing else has it. */
  readonly owners: readonly (readonly [string, MatrixLayer])[];
  /** For a float weight that is quantized as it arrives. */
  readonly quantization?: Quantization;
}

/** Smaller matrices, such as a classifier's, would save nothing. */
const FEWEST_QUANTIZED_ROWS = 16;

function quantizationOf(owners: Placement["owners"], vocabulary: unknown, wishes: Wishes): Quantization | undefined {
  if (!wishes.quantization || owners.length === 0 || owners.some(([name]) => wishes.spared?.test(name)))
    return undefined;
  const [rows, length] = layers.matrixShape(owners[0][1]);
  // Tables of positions are small, and models read them whole.
  if (rows < FEWEST_QUANTIZED_ROWS || (owners[0][1] instanceof nn.Embedding && rows !== vocabulary)) return undefined;
  // The vocabulary's matrices lose the most in 4 bits.
  return rows === vocabulary || length % blockLength(4) !== 0 ? "int8" : wishes.quantization;
}

/** With no entries, as if the checkpoint had every weight in floating point. */
export function placementsOf(
  model: nn.Module & { readonly config: Record<string, unknown> },
  entries: ReadonlyMap<string, Entry> | null,
  wishes: Wishes,
): Placement[] {
  const modules = new Map(model.named_modules({ remove_duplicate: false }));
  const names = new Map<Tensor, string[]>();
  for (const [name, tensor] of Object.entries(model.state_dict({ keep_vars: true })))
    names.set(tensor, [...(names.get(tensor) ?? []), name]);
  return [...names].flatMap(([tensor, own]): Placement[] => {
    const entry = entries?.get(own[0]);
    if (entries && !entry) return [];
    const found = own.flatMap((name) => {
      const [path, layer] = [name.slice(0, -".weight".length), modules.get(name.slice(0, -".weight".length))];
      return name.endsWith(".weight") && layer && layers.isMatrixLayer(layer) ? [[path, layer] as const] : [];
    });
    const owners = found.length === own.length ? found : [];
    if (entry?.qweight) {
      check(owners.length > 0, `The checkpoint's ${own[0]} is quantized, but is not the weight of a plain layer`);
      layers.checkParts(own[0], entry, layers.matrixShape(owners[0][1]));
      return [{ tensor, entry, owners, types: entry }];
    }
    const quantization = quantizationOf(owners, model.config.vocab_size, wishes);
    const types = quantization
      ? layers.quantizedTypes(quantization, layers.matrixShape(owners[0][1]))
      : { weight: { dtype: tensor.dtype, shape: tensor.shape } };
    return [{ tensor, entry, owners, types, quantization }];
  });
}

const PROBE_BYTES = 2 ** 27;
const PROBES_AT_ONCE = 8;

/** Throws unless the device has room. WebGPU does not tell how much it has, so the memory is taken and given back. */
export async function checkRoom(
  name: string,
  placements: readonly Placement[],
  wishes: Wishes,
  step: RunStep,
): Promise<void> {
  const { device } = wishes;
  const bytes = placements
    .flatMap(({ types }) => Object.values(types))
    .reduce((sum, type) => sum + layers.bytesOf(type), 0);
  const probes: Tensor[] = [];
  try {
    for (let left = bytes; left > 0 && (bytes > PROBE_BYTES || device !== "cpu"); left -= PROBE_BYTES) {
      const words = Math.ceil(Math.min(left, PROBE_BYTES) / 4);
      probes.push(step(() => torch.empty([words], { dtype: torch.int32, device })));
      if (bytes <= PROBE_BYTES || device === "cpu") continue;
      // A driver's refusal shows only when the buffer is used.
      step(() => temporaries(() => void probes[probes.length - 1].narrow(0, 0, 1).zero_()));
      if (probes.length % PROBES_AT_ONCE === 0 || left <= PROBE_BYTES) await torch.synchronize(device);
    }
  } catch (cause) {
    if (!(cause instanceof OutOfMemoryError)) throw cause;
    const remedy =
      wishes.quantization === "int4" ? "" : ' A smaller { dtype }, or { quantization: "int4" }, needs less.';
    throw new OutOfMemoryError(
      `${name} needs ${showSize(bytes)} for its weights, which do not fit on "${device}".${remedy} ${cause.message}`,
      { cause },
    );
  } finally {
    for (const probe of probes) probe.dispose();
    if (probes.length > 1) deviceNamed(device).backend.runtime.emptyCache();
  }
  if (probes.length < 2 || device === "cpu") return;
  // A driver frees a destroyed buffer only once later work has run. Until then, the weights would need room beside these.
  step(() => torch.zeros([1], { device }).dispose());
  await torch.synchronize(device);
}

/** One set of parts, or several with some of the rows each where a part would be past the limit of a buffer. */
function shardTypes({ types, owners }: Placement, device: torch.device): Parts<TensorType>[] {
  const { maxBufferBytes = Infinity } = deviceNamed(device).backend.runtime;
  const all = Object.entries(types);
  const rows = rowsOf(all[0][1]);
  const largest = Math.max(...all.map(([, type]) => layers.bytesOf(type)));
  const canSplit = owners.length > 0 && !(types.weight && isTransposedLinear(owners[0][1]));
  const most = canSplit && largest > maxBufferBytes ? Math.max(1, Math.floor((rows * maxBufferBytes) / largest)) : rows;
  const count = rows > most ? Math.ceil(rows / most) : 1;
  const each = Math.ceil(rows / count);
  return range(count).map((index) => {
    const parts = all.map(([field, { dtype, shape }]) => {
      return [field, { dtype, shape: count > 1 ? shape.with(0, Math.min(each, rows - index * each)) : shape }];
    });
    return Object.fromEntries(parts) as Parts<TensorType>;
  });
}

/** For each placement, the tensors of its shards. */
function allocate(placements: readonly Placement[], device: torch.device): Parts[][] {
  const shards = placements.map((placement) => shardTypes(placement, device));
  const packed = shards.flat().flatMap((parts) => (parts.qweight ? Object.values(parts) : []));
  const shared = inSlabs(packed, device);
  const tensorOf = (type: TensorType): Tensor =>
    shared.get(type) ?? torch.empty(type.shape, { dtype: type.dtype, device });
  return shards.map((own) =>
    own.map((parts) => Object.fromEntries(Object.entries(parts).map(([field, type]) => [field, tensorOf(type)]))),
  );
}

function writeRows(shards: readonly Parts[], field: string, first: number, rows: Tensor): void {
  if (rows.ndim === 0) return void shards[0][field].copy_(rows);
  let start = 0;
  for (const { [field]: target } of shards) {
    const [from, to] = [Math.max(first, start), Math.min(first + rows.size(0), start + target.size(0))];
    if (from < to) target.narrow(0, from - start, to - from).copy_(rows.narrow(0, from - first, to - from));
    start += target.size(0);
  }
}

function upload(elements: HostArray, { dtype, shape }: TensorType, count: number, device: torch.device): Tensor {
  const sizes = shape.length > 0 ? shape.with(0, count) : shape;
  if (dtype !== "float64" || device === "cpu") return fromHost(elements, sizes, dtype, deviceNamed(device));
  return fromHost(Float32Array.from(elements as Float64Array), sizes, "float32", deviceNamed(device));
}

/** Uploads wait in the host's memory until the device has taken them. */
const BYTES_IN_FLIGHT = 2 ** 24;

interface Destination {
  readonly placement: Placement;
  readonly shards: readonly Parts[];
  readonly field: string;
  readonly part: StoredPart;
}

const isTransposed = ({ quantization, owners }: Placement): boolean =>
  quantization !== undefined && isTransposedLinear(owners[0][1]);

function deliver({ placement, shards, field }: Destination, first: number, rows: Tensor): void {
  if (!placement.quantization) return writeRows(shards, field, first, rows);
  const parts = layers.quantizeRows(placement.quantization, isTransposed(placement) ? rows.t() : rows);
  for (const [name, part] of Object.entries(parts)) writeRows(shards, name, first, part);
}

/** Writes the checkpoint into the model, and swaps the layers whose weight is quantized or split. */
export async function fill(
  model: nn.Module,
  checkpoint: Checkpoint,
  placements: readonly Placement[],
  { device, dynamic = [], signal }: Wishes & { readonly signal?: AbortSignal },
  step: RunStep,
): Promise<void> {
  const held = step(() => allocate(placements, device));
  const destinations = placements.flatMap((placement, index) =>
    Object.entries(placement.entry ?? {}).map(([field, part]) => ({ placement, shards: held[index], field, part })),
  );
  let inFlight = 0;
  for (const stretch of checkpoint.stretches) {
    const own = destinations.filter(({ part }) => part.stretch === stretch);
    // A transposed matrix is quantized along its columns.
    const rowStep = own.some(({ placement }) => isTransposed(placement)) ? rowsOf(own[0].part) : undefined;
    for (const [first, count] of own.length > 0 ? chunksOf(stretch, rowStep) : []) {
      signal?.throwIfAborted();
      const arrays = await stretch.read(first, count);
      for (const destination of own) {
        const { part } = destination;
        step(() => temporaries(() => deliver(destination, first, upload(arrays[part.key], part, count, device))));
        inFlight += arrays[part.key].byteLength;
      }
      if (inFlight < BYTES_IN_FLIGHT) continue;
      await torch.synchronize(device);
      ballast();
      inFlight = 0;
    }
  }
  await torch.synchronize(device);
  step(() => install(model, placements, held, dynamic));
}

function install(
  model: nn.Module,
  placements: readonly Placement[],
  held: Parts[][],
  dynamic: readonly string[],
): void {
  const isPlain = (shards: readonly Parts[]): boolean => shards.length === 1 && "weight" in shards[0];
  // Biases come first, since the new layers take them over.
  placements.forEach(({ tensor }, index) => isPlain(held[index]) && (tensor.data = held[index][0].weight));
  const replacements = new Map<nn.Module, nn.Module>();
  placements.forEach(({ tensor, owners }, index) => {
    if (isPlain(held[index])) return;
    const shards = held[index].map((parts) =>
      parts.weight ? { weight: new nn.Parameter(parts.weight, tensor.requires_grad) } : parts,
    );
    for (const [name, layer] of owners) {
      if (replacements.has(layer)) continue;
      const replacement = layers.layerOver(layer, shards, { dtype: tensor.dtype, isDynamic: dynamic.includes(name) });
      replacement.takeHooksOf(layer);
      replacements.set(layer, replacement);
    }
  });
  if (replacements.size === 0) return;
  const before = model.parameters();
  swapInPlace("from_pretrained", model, replacements);
  const after = new Set(model.parameters());
  for (const parameter of before) if (!after.has(parameter)) parameter.dispose();
}
