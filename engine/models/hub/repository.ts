/** One interface to a model's files, wherever they are. */
import type * as NodeFs from "node:fs";
import { decodeText } from "../../core/decode-text.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { DownloadError } from "../../protocol/download.ts";
import { blobAsFile, bytesAsFile, type RangedFile } from "../../protocol/ranged-file.ts";
import { handOut } from "../../torch/tensor/blocks.ts";
import { describeValue } from "../../torch/tensor/index.ts";
import { fileHost, fileSystem } from "./host.ts";
import { DOWNLOAD_OPTIONS, type DownloadOptions, type FileContent, type ModelSource } from "./options.ts";
import { openRemoteFile, readRemoteFile } from "./remote-file.ts";

type Bytes = Uint8Array<ArrayBuffer>;
export type Json = Record<string, unknown>;

const HUB = "https://huggingface.co";
export const WEIGHTS_FILE = /\.(safetensors|bin|pth?|ckpt|npz|gguf)$/i;

export interface Repository {
  readonly label: string;
  /** The names of its files, where they can be listed. */
  readonly names?: readonly string[];
  /** The file that the source itself named. */
  readonly weights?: string;
  /** Null if there is no such file. */
  read(name: string): Promise<Bytes | null>;
  /** The same, for a file that may be too large to hold. */
  open(name: string): Promise<RangedFile | null>;
}

const encodePath = (path: string): string => path.split("/").map(encodeURIComponent).join("/");

function asFile(content: FileContent): RangedFile {
  if (ArrayBuffer.isView(content))
    return bytesAsFile(new Uint8Array(content.buffer as ArrayBuffer, content.byteOffset, content.byteLength));
  if (content instanceof ArrayBuffer) return bytesAsFile(new Uint8Array(content));
  return blobAsFile(content instanceof Blob ? content : new Blob([content]));
}

async function openOnDisk(fs: typeof NodeFs, path: string): Promise<RangedFile> {
  return {
    size: (await fs.promises.stat(path)).size,
    async read(start, length) {
      const [bytes, handle] = [new Uint8Array(length), await fs.promises.open(path)];
      try {
        for (let done = 0; done < length;) {
          const { bytesRead } = await handle.read(bytes, done, Math.min(length - done, 2 ** 30), start + done);
          if (bytesRead === 0) throw new DownloadError(`${path} became shorter while it was read`);
          done += bytesRead;
        }
      } finally {
        await handle.close();
      }
      return bytes;
    },
  };
}

/** `hasNested` tells of files in folders, which `names` leaves out. */
function listed(
  label: string,
  names: readonly string[],
  openNamed: (name: string) => Promise<RangedFile>,
  hasNested: (name: string) => boolean = () => false,
): Repository {
  // A browser saves a second download of a file as "config (1).json".
  const find = (name: string): string | undefined =>
    names.find((own) => own === name) ??
    names.find((own) => own.replace(/ ?\(\d+\)(?=\.)/, "").toLowerCase() === name.toLowerCase());
  const open = async (name: string): Promise<RangedFile | null> => {
    const found = find(name) ?? (name.includes("/") && hasNested(name) ? name : undefined);
    return found === undefined ? null : openNamed(found);
  };
  const read = async (name: string): Promise<Bytes | null> => {
    const file = await open(name);
    return file && file.read(0, file.size);
  };
  return { label, names, open, read };
}

function given(source: Exclude<ModelSource, string | URL>): Repository {
  check(
    isPlainObject(source) || Symbol.iterator in Object(source),
    () => `Expected a model's name, a URL, a folder or files, but got ${describeValue(source)}`,
  );
  const entries: [string, unknown][] =
    source instanceof Map || isPlainObject(source)
      ? [...(source instanceof Map ? (source as Map<string, FileContent>) : Object.entries(source))]
      : Array.from(source as Iterable<File>, (file) => [file.name, file]);
  for (const [name, content] of entries) {
    check(
      typeof content === "string" ||
        content instanceof Blob ||
        content instanceof ArrayBuffer ||
        ArrayBuffer.isView(content),
      () => `The file ${name} must be bytes, text or a File, but is ${describeValue(content)}`,
    );
  }
  const files = new Map(entries as [string, FileContent][]);
  return listed("the given files", [...files.keys()], (name) => Promise.resolve(asFile(files.get(name) ?? "")));
}

function local(path: string, { subfolder }: DownloadOptions): Repository {
  const [host, fs] = [fileHost(), fileSystem()];
  if (host) {
    check(/^\.\/?$/.test(path), `A project has no folder ${path}: "." stands for its files`);
    return listed("the project's files", host.list(), host.open);
  }
  // The path may be that of the weights themselves.
  const [, parent, file] = /^(?:(.*)[/\\])?([^/\\]*)$/.exec(path) ?? [];
  if (WEIGHTS_FILE.test(file) && fs?.statSync(path, { throwIfNoEntry: false })?.isFile())
    return { ...local(parent === "" ? "/" : (parent ?? "."), {}), weights: file };
  const folder = subfolder ? `${path}/${subfolder}` : path;
  if (!fs?.statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    throw new DownloadError(`There is no folder ${folder}`);
  return listed(
    folder,
    fs.readdirSync(folder),
    (name) => openOnDisk(fs, `${folder}/${name}`),
    (name) => !name.split("/").includes("..") && fs.existsSync(`${folder}/${name}`),
  );
}

function remote(address: URL, options: DownloadOptions): Repository {
  const { revision = "main", subfolder, endpoint = HUB } = options;
  check(/^https?:$/.test(address.protocol), `${address.href} is not an http(s) URL`);
  const isHub = address.origin === new URL(endpoint).origin;
  const parts = address.pathname.split("/").filter(Boolean);
  // The address of a model's page, or of a file's, is the one that people copy.
  if (isHub) {
    const kind = parts.findIndex((part, index) => index > 0 && ["tree", "blob", "resolve"].includes(part));
    if (kind < 0) parts.push("resolve", encodeURIComponent(revision));
    else parts[kind] = "resolve";
  }
  const weights = WEIGHTS_FILE.test(parts.at(-1) ?? "") ? decodeURIComponent(parts.pop() ?? "") : undefined;
  const base = [address.origin, ...parts, ...(subfolder ? [encodePath(subfolder)] : [])].join("/");
  const own = isHub ? options : { ...options, token: undefined };
  const urlOf = (name: string): string => `${base}/${encodePath(name)}${isHub ? "" : address.search}`;
  return {
    label: base,
    weights,
    read: (name) => readRemoteFile(urlOf(name), own),
    open: (name) => openRemoteFile(urlOf(name), own),
  };
}

/** `more` names the caller's own options. */
export function openRepository(
  source: ModelSource,
  options: DownloadOptions,
  more: readonly string[] = [],
): Repository {
  const known = [...more, ...DOWNLOAD_OPTIONS];
  for (const name of Object.keys(options))
    check(known.includes(name), `Unknown option "${name}"; the options are ${known.join(", ")}`);
  if (typeof source !== "string" && !(source instanceof URL)) return given(source);
  const text = String(source).trim();
  if (text.startsWith("file:")) return local(decodeURIComponent(new URL(text).pathname), options);
  if (text.includes("://") && URL.canParse(text)) return remote(new URL(text), options);
  const isPath = /^([./\\]|[a-z]:[/\\])/i.test(text);
  if (fileHost() ? isPath : fileSystem() && (isPath || fileSystem()?.existsSync(text))) return local(text, options);
  // On a page, a path is one on its site.
  if (isPath) return remote(new URL(text, location.href), options);
  check(
    /^[\w.-]+(\/[\w.-]+)?$/.test(text),
    `"${text}" is not a folder, a URL or a model's name such as "openai/whisper-tiny"`,
  );
  return remote(new URL(`${(options.endpoint ?? HUB).replace(/\/$/, "")}/${text}`), options);
}

export function missingFile({ label, names }: Repository, wanted: string): DownloadError {
  return new DownloadError(
    `There is no ${wanted} in ${label}${names?.length ? `, only ${names.slice(0, 20).join(", ")}` : ""}`,
  );
}

export async function readJson(repository: Repository, name: string): Promise<Json | null> {
  const bytes = await repository.read(name);
  if (!bytes) return null;
  // Python writes these bare, which JSON does not allow.
  const text = decodeText(bytes, name).replace(/"(?:[^"\\]|\\.)*"|\b(Infinity|NaN)\b/g, (all, word) =>
    word ? (word === "NaN" ? "null" : "1e999") : all,
  );
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    throw new ArgumentError(`${name} in ${repository.label} is not valid JSON: ${(cause as Error).message}`, { cause });
  }
  check(isPlainObject(value), `${name} in ${repository.label} must hold an object`);
  return value;
}

/** The bytes of one file of a model, as huggingface_hub's function of this name gives its path. */
export function hf_hub_download(repo_id: ModelSource, filename: string, options: DownloadOptions = {}): Promise<Bytes> {
  const repository = openRepository(repo_id, options);
  return handOut(repository.read(filename).then((bytes) => bytes ?? Promise.reject(missingFile(repository, filename))));
}

/** Writes files into a folder in Node, or into the playground's project. */
export async function writeFiles(folder: string, files: Readonly<Record<string, Bytes>>): Promise<void> {
  const [host, fs] = [fileHost(), fileSystem()];
  check(
    host ? /^\.\/?$/.test(folder) : fs,
    host
      ? 'A project has no folders: save into "."'
      : "A page has no folders: give none, and take the files from the result",
  );
  if (!host) await fs?.promises.mkdir(folder, { recursive: true });
  for (const [name, bytes] of Object.entries(files))
    await (host ? host.write(name, bytes) : fs?.promises.writeFile(`${folder}/${name}`, bytes));
}
