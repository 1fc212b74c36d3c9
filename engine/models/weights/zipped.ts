/** Reads a zip of `torch.save` by ranges: its pickle at once, and each storage when it is wanted. */
import type { RangedFile } from "../../protocol/ranged-file.ts";
import { ByteReader, decodeText, startsWith, wellFormed } from "../../torch/serialization/bytes.ts";
import { mapStored } from "../../torch/serialization/parse.ts";
import type { StoredStorage, TorchStorage } from "../../torch/serialization/stored-tensor.ts";
import { readTorchPickle } from "../../torch/serialization/torch-file.ts";
import { contentOf, listZip, LOCAL_HEADER_BYTES, type ZipEntry } from "../../torch/serialization/zip.ts";

/** Room for the directory of about 40,000 storages. */
const TAIL_BYTES = 2 ** 22;

export class ZippedCheckpoint {
  readonly #entries = new Map<StoredStorage, ZipEntry>();
  readonly #headers = new Map<ZipEntry, number>();
  #held: TorchStorage | undefined;
  /** As `parseFile` gives it, but its storages have no bytes yet. */
  content: unknown;

  private constructor(private readonly file: RangedFile) {}

  /** Null for any other file, and for an unusual zip, such as a big-endian one. Those are read whole. */
  static async open(file: RangedFile, start: Uint8Array): Promise<ZippedCheckpoint | null> {
    if (!startsWith(start, "PK\x03\x04")) return null;
    const length = Math.min(file.size, TAIL_BYTES);
    const entries = listZip(await file.read(file.size - length, length), file.size);
    const folder = entries.find(({ name }) => /^([^/]*\/)?data\.pkl$/.test(name))?.name.slice(0, -"data.pkl".length);
    const named = new Map(entries.map((entry) => [entry.name, entry]));
    const [pickle, order] = ["data.pkl", "byteorder"].map((name) => named.get(folder + name));
    const zipped = new ZippedCheckpoint(file);
    if (!pickle || named.has(`${folder}constants.pkl`) || entries.some(({ method }) => method !== 0)) return null;
    const [value, storages] = readTorchPickle(await zipped.#whole(pickle), true);
    if (order && decodeText(await zipped.#whole(order)) === "big") return null;
    for (const [key, storage] of storages) {
      const entry = named.get(`${folder}data/${key}`);
      wellFormed((entry?.packed ?? 0) === storage.byteCount, `the storage ${key} is missing or has the wrong size`);
      if (entry) zipped.#entries.set(storage, entry);
    }
    zipped.content = mapStored(value, (stored) => stored);
    return zipped;
  }

  /** Where a storage lies in the file. */
  placeOf(storage: StoredStorage): number {
    return this.#entries.get(storage)?.offset ?? 0;
  }

  /** Gives a storage its bytes, and takes them from the one before it. */
  async hold(storage: TorchStorage): Promise<void> {
    const entry = this.#entries.get(storage);
    if (!entry || storage === this.#held) return;
    if (this.#held) this.#held.bytes = new Uint8Array();
    storage.fill(await this.#whole(entry));
    this.#held = storage;
  }

  /** Some of a storage's bytes, with no checksum. */
  async part(storage: StoredStorage, start: number, length: number): Promise<Uint8Array> {
    const entry = this.#entries.get(storage) as ZipEntry;
    return this.file.read(entry.offset + (await this.#headerBytes(entry)) + start, length);
  }

  async #headerBytes(entry: ZipEntry): Promise<number> {
    const { name, offset, packed } = entry;
    const fits = (length: number): void => wellFormed(offset + length <= this.file.size, `${name} lies past its end`);
    if (!this.#headers.has(entry)) {
      fits(LOCAL_HEADER_BYTES);
      const lengths = new ByteReader(await this.file.read(offset, LOCAL_HEADER_BYTES), name, LOCAL_HEADER_BYTES - 4);
      const length = LOCAL_HEADER_BYTES + lengths.unsigned(2) + lengths.unsigned(2);
      fits(length + packed);
      this.#headers.set(entry, length);
    }
    return this.#headers.get(entry) as number;
  }

  async #whole(entry: ZipEntry): Promise<Uint8Array> {
    return contentOf(entry, await this.file.read(entry.offset, (await this.#headerBytes(entry)) + entry.packed), 0);
  }
}
