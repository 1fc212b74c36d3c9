import type * as NodeFs from "node:fs";
import type { RangedFile } from "../../protocol/ranged-file.ts";

/** A sandbox has no network and no disk, so its host fetches and keeps files for it. */
export interface FileHost {
  list(): readonly string[];
  /** A file of the project, or a URL. A refusal by a server is an error with its `status`. */
  read(source: string): Promise<Uint8Array<ArrayBuffer>>;
  /** The same, to be read by ranges. */
  open(source: string): Promise<RangedFile>;
  write(name: string, bytes: Uint8Array<ArrayBuffer>): Promise<void>;
}

let host: FileHost | undefined;

export const provideFileHost = (given: FileHost | undefined): void => void (host = given);
export const fileHost = (): FileHost | undefined => host;

/** Node's file system, where there is one. */
export const fileSystem = (): typeof NodeFs | undefined => globalThis.process?.getBuiltinModule?.("node:fs");
