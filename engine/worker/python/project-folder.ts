/** The project as a folder of Python's file system. What the script writes there goes back to the app. */
import type { PyodideAPI } from "pyodide";
import { type HostRequest, LIMITS, type PythonScript } from "../../protocol/index.ts";
import { request, track } from "../channel.ts";
import { printText } from "../console.ts";
import { writeFile } from "./interpreter.ts";

export const PROJECT = "/project";

/** A file that keeps changing, such as a log, is saved this often. */
const SAVE_MILLISECONDS = 1000;
/** A file that is open for writing may be half a checkpoint. Only a small one that has been open for long is a log. */
const LOG = { bytes: 2 ** 20, milliseconds: 3000 };

declare const FileReaderSync: new () => { readAsArrayBuffer(blob: Blob): ArrayBuffer };

/** A file or a folder of Emscripten's file system in memory. */
interface Node {
  readonly mode: number;
  contents: Uint8Array | Record<string, Node>;
  usedBytes: number;
  ctime: number;
}

interface Stream {
  readonly node: Node;
  readonly isWrite: boolean;
}

interface FileSystem {
  readonly streams: readonly (Stream | null)[];
  lookupPath(path: string): { node: Node };
  isDir(mode: number): boolean;
  isFile(mode: number): boolean;
  close(stream: Stream): void;
}

/** A file as the app has it. */
interface Version {
  readonly node: Node;
  readonly ctime: number;
  readonly bytes: number;
  readonly saved: number;
}

/** A project may hold gigabytes that a script never opens, so a file is read at its first use. */
function fillLazily(node: Node, blob: Blob): void {
  const settle = (value: Uint8Array): Uint8Array => {
    Object.defineProperty(node, "contents", { value, writable: true });
    return value;
  };
  node.usedBytes = blob.size;
  Object.defineProperty(node, "contents", {
    get: () => settle(new Uint8Array(new FileReaderSync().readAsArrayBuffer(blob))),
    set: settle,
  });
}

/** A copy. What Python wrote is an Int8Array. */
const bytesOf = ({ contents, usedBytes }: Node): Uint8Array<ArrayBuffer> =>
  new Uint8Array((contents as Uint8Array).slice(0, usedBytes).buffer);

export class ProjectFolder {
  private readonly fs: FileSystem;
  private readonly sources: PythonScript["sources"];
  private readonly known = new Map<string, Version>();
  private readonly openSince = new WeakMap<Stream, number>();
  private readonly warnings = new Set<string>();

  constructor(pyodide: PyodideAPI, { sources, data }: PythonScript) {
    const fs = (this.fs = pyodide.FS as unknown as FileSystem);
    this.sources = sources;
    const create = (name: string, text: string): Node => {
      try {
        writeFile(pyodide, `${PROJECT}/${name}`, text);
      } catch (cause) {
        throw new Error(`A part of ${name} is the name of both a file and a folder. Rename one of them.`, { cause });
      }
      return fs.lookupPath(`${PROJECT}/${name}`).node;
    };
    for (const [name, text] of Object.entries(sources)) create(name, text);
    for (const { name, blob } of data) if (!Object.hasOwn(sources, name)) fillLazily(create(name, ""), blob);
    for (const [name, node] of this.list()) this.note(name, node, -Infinity);
    // A script that hangs is stopped with no last word, so a file is saved as soon as it is closed.
    const { close } = fs;
    fs.close = (stream) => {
      close(stream);
      if (stream.isWrite) this.save();
    };
  }

  /** Sends the app what has changed. Unless it is the `last` time, some of that may be left for later. */
  save(last = false): void {
    const now = performance.now();
    const files = this.list();
    const unfinished = new Set(last ? [] : this.unfinished(now));
    for (const [name, node] of files) {
      const old = this.known.get(name);
      if (old?.node === node && old.ctime === node.ctime && old.bytes === node.usedBytes) continue;
      if (unfinished.has(node) || (!last && old && now - old.saved < SAVE_MILLISECONDS)) continue;
      this.note(name, node, now);
      if (Object.hasOwn(this.sources, name)) this.warn(`${name} is a source file, so the script's change is not kept.`);
      else if (node.usedBytes > LIMITS.fileBytes) this.warn(`${name} is larger than 1 GiB, so it is not kept.`);
      else this.ask({ type: "save", name, bytes: bytesOf(node) });
    }
    for (const name of this.known.keys()) {
      if (files.has(name)) continue;
      this.known.delete(name);
      if (!Object.hasOwn(this.sources, name)) this.ask({ type: "remove", name });
    }
  }

  private unfinished(now: number): Node[] {
    return this.fs.streams.flatMap((stream) => {
      if (!stream?.isWrite) return [];
      const since = this.openSince.get(stream) ?? now;
      this.openSince.set(stream, since);
      return now - since > LOG.milliseconds && stream.node.usedBytes < LOG.bytes ? [] : [stream.node];
    });
  }

  private list(
    folder = this.fs.lookupPath(PROJECT).node,
    path = "",
    files = new Map<string, Node>(),
  ): Map<string, Node> {
    for (const [name, node] of Object.entries(folder.contents as Record<string, Node>)) {
      if (this.fs.isDir(node.mode)) this.list(node, `${path}${name}/`, files);
      else if (this.fs.isFile(node.mode)) files.set(path + name, node);
    }
    return files;
  }

  /** The time is put back, so that a write within the same millisecond is seen too. */
  private note(name: string, node: Node, saved: number): void {
    this.known.set(name, { node, ctime: --node.ctime, bytes: node.usedBytes, saved });
  }

  private ask(change: HostRequest): void {
    track(request(change).catch((error: Error) => this.warn(error.message)));
  }

  private warn(text: string): void {
    if (!this.warnings.has(text)) printText("warn", `${text}\n`);
    this.warnings.add(text);
  }
}
