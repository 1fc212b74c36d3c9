export type FileContent = ArrayBuffer | ArrayBufferView | Blob | string;

/**
 * A name on huggingface.co such as "openai/whisper-tiny"; the URL of a folder, or of the weights in it; a folder's path
 * in Node, or "." for the project's files in the playground; or the files themselves.
 */
export type ModelSource =
  string | URL | Iterable<File> | Readonly<Record<string, FileContent>> | ReadonlyMap<string, FileContent>;

export interface DownloadProgress {
  readonly file: string;
  readonly loaded: number;
  /** Null where the server does not say. */
  readonly total: number | null;
}

export interface DownloadOptions {
  /** A branch, a tag or a commit: "main" unless given. */
  readonly revision?: string;
  readonly subfolder?: string;
  /** For gated and private models. It is sent to the endpoint only. */
  readonly token?: string;
  /** A mirror of the Hub. */
  readonly endpoint?: string;
  /** In Node: ~/.cache/brazier unless given. Browsers use their Cache Storage. */
  readonly cache_dir?: string;
  readonly force_download?: boolean;
  readonly local_files_only?: boolean;
  /** How many seconds a download may stall: 20 unless given. */
  readonly timeout?: number;
  readonly signal?: AbortSignal;
  on_progress?(progress: DownloadProgress): void;
}

export const DOWNLOAD_OPTIONS = [
  "revision",
  "subfolder",
  "token",
  "endpoint",
  "cache_dir",
  "force_download",
  "local_files_only",
  "timeout",
  "signal",
  "on_progress",
] as const satisfies readonly (keyof DownloadOptions)[];
