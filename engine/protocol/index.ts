/** The messages between the app and the worker that runs a script. All of them are plain data. */
import type { KernelInterface, KernelTiming, NoticeArtifact, ProgramArtifact } from "../core/artifacts.ts";
import type { Agreement } from "../core/compare.ts";
import type { Spread } from "../core/timing.ts";
import type { ShardingPlan } from "./sharding-plan.ts";
import type { FoundStep, Trial, Watch } from "./steps.ts";

export type * from "../core/artifacts.ts";
export { decodeText } from "../core/decode-text.ts";
export { type Agreement, compareOutputs, type Output, toleranceFor } from "../core/compare.ts";
export { areTied, type Spread, steadyMean } from "../core/timing.ts";
export * from "./sharding-plan.ts";
export * from "./steps.ts";

export const LIMITS = {
  consoleLines: 200_000,
  consoleLineLength: 10_000,
  previews: 10_000,
  charts: 64,
  seriesPerChart: 32,
  pictures: 64,
  picturePixels: 4096 * 4096,
  tables: 32,
  tableRows: 1_000,
  tableColumns: 32,
  measurements: 2_000,
  programs: 4_000,
  graphNodes: 100_000,
  profiles: 64,
  plans: 32,
  planEntries: 100_000,
  profileLaunches: 50_000,
  tuningCharacters: 200_000,
  /** Of what is read or written at once. */
  fileBytes: 2 ** 30,
  /** Of a dropped file or a download that is read by ranges. */
  streamedBytes: 2 ** 34,
} as const;

/** The global through which transformed scripts reach the worker's hooks. */
export const HOOKS = "$brazier";

export type DeviceName = "cpu" | "webgpu" | "mps";
export type Size = "tiny" | "small" | "large";

export interface DeviceReport {
  readonly name: DeviceName;
  readonly description: string;
  readonly software: boolean;
}

export interface Site {
  readonly file: string;
  readonly line: number;
}

export interface ScriptImport {
  /** One of the engine's modules, or the name of a file of the project. */
  readonly specifier: string;
  readonly names: readonly string[];
  readonly line: number;
}

/** JavaScript with the lines of its source. The URL of `imports[i]` belongs after `pieces[i]`. */
export interface ScriptModule {
  readonly name: string;
  readonly pieces: readonly string[];
  readonly imports: readonly ScriptImport[];
}

export interface CallSite extends Site {
  /** The line uses what its calls return, unlike `optimizer.step()` or `new nn.Linear(…)`. */
  readonly hasValue?: boolean;
}

export interface Script {
  /** Each module comes after those that it imports, so the entry is last. */
  readonly modules: readonly ScriptModule[];
  /** Indexed by `Origin.site`. Entry 0 stands for no place. */
  readonly sites: readonly CallSite[];
  /** The files that are copies of the zoo's with no change, and so are trusted as the library's own code is. */
  readonly unedited?: readonly string[];
}

/** A Python project. Its paths have `/` between folders. */
export interface PythonScript {
  readonly entry: string;
  /** As they would follow `python entry` in a shell. */
  readonly commandLine: string;
  readonly sources: Readonly<Record<string, string>>;
  readonly data: readonly { readonly name: string; readonly blob: Blob }[];
  /** Indexed by `Origin.site`. Line `n` of a source has the index `firstSites[name] + n`. */
  readonly sites: readonly CallSite[];
  readonly firstSites: Readonly<Record<string, number>>;
}

/** A user's version of a generated kernel. A shader is known by the text of its original. */
export interface KernelEdit {
  readonly name: string;
  readonly original: string;
  readonly edited: string;
  /** It is then no WGSL, but a module in the script's language, which is among the script's files. */
  readonly replaces?: KernelInterface;
}

/** Less its extension. No project can have a file of this name. */
export const fileOfEdit = (index: number): string => `<edit ${index + 1}>`;

export interface RunJob<S = Script | PythonScript> {
  readonly type: "run";
  readonly script: S;
  readonly device: DeviceName;
  readonly size: Size;
  readonly files: readonly string[];
  /** What `max-autotune` chose in earlier runs. */
  readonly tuning?: string;
  /** Runs the script only as far as this kernel's first launch, then races the edit on that launch's inputs. */
  readonly race?: KernelEdit;
  /** They run in the place of their originals. */
  readonly kernels?: readonly KernelEdit[];
  /** Runs the script only until its step is found, profiled or timed. */
  readonly watch?: Watch;
  /** Runs the script, and then exports to PyTorch the model of the named plan, or else of the first. */
  readonly exports?: { readonly plan: string };
  /** It cannot be read after Stop, which tells a script that hears no message. */
  readonly stopFile?: Blob;
}

export type Job = RunJob | { readonly type: "ceilings"; readonly device: DeviceName };

export type HostRequest =
  | { readonly type: "read"; readonly name: string }
  | { readonly type: "fetch"; readonly url: string }
  /** `source` is a file of the project, or a URL. The reply holds one float64. */
  | { readonly type: "size"; readonly source: string }
  | { readonly type: "range"; readonly source: string; readonly start: number; readonly length: number }
  /** The reply holds the UTF-8 of a line that the user types. */
  | { readonly type: "ask"; readonly prompt: string }
  | { readonly type: "save"; readonly name: string; readonly bytes: Uint8Array<ArrayBuffer> }
  /** Only a file that a script saved. */
  | { readonly type: "remove"; readonly name: string }
  /** A file that Pyodide's lock file names. */
  | { readonly type: "wheel"; readonly name: string }
  /** A page or a file of PyPI, on the way to installing the package `wanted`. */
  | { readonly type: "pypi"; readonly url: string; readonly wanted: string }
  /** The reply holds mono float32 samples. */
  | { readonly type: "decode-audio"; readonly bytes: Uint8Array<ArrayBuffer>; readonly sampleRate: number }
  /** The reply holds 28 × 28 bytes for each image; image `i` shows the digit `i % 10`. */
  | { readonly type: "mnist" }
  /** The reply holds JSON: operators' results as recorded from PyTorch. */
  | { readonly type: "recordings" }
  | { readonly type: "sonnets" };

export type AppMessage =
  | Job
  /** Asks for the output that waits on a device, and then for "finished". */
  | { readonly type: "stop" }
  | { readonly type: "reply"; readonly id: number; readonly bytes: ArrayBuffer }
  | { readonly type: "refusal"; readonly id: number; readonly reason: string; readonly status?: number };

export interface Measurement {
  readonly benchmark: string;
  readonly variant: string;
  readonly device: DeviceReport;
  /** The swept size, and what it counts. */
  readonly size: number | null;
  readonly sizeLabel: string;
  /** Milliseconds for one call. */
  readonly time: Spread | null;
  /** The first call's milliseconds, which include compiling. */
  readonly firstCall: number | null;
  /** With the first variant; null where it was not checked. */
  readonly agreement: Agreement | null;
  readonly failure: string | null;
}

export interface ChartOptions {
  readonly xLabel?: string;
  readonly yLabel?: string;
  readonly logX?: boolean;
  readonly logY?: boolean;
  readonly scatter?: boolean;
}

/** A figure is a drawing, which is scaled smoothly. An image shows its pixels. */
export type Picture = { readonly title: string; readonly width: number; readonly height: number } & (
  | { readonly kind: "image" | "figure"; readonly rgba: Uint8ClampedArray<ArrayBuffer> }
  | {
      readonly kind: "heatmap";
      readonly values: Float32Array;
      readonly rows?: readonly string[];
      readonly columns?: readonly string[];
    }
);

export type Cell = string | number | boolean | null;

export interface Table {
  readonly title: string;
  readonly columns: readonly string[];
  readonly rows: readonly (readonly Cell[])[];
}

export interface Profile {
  readonly label: string;
  readonly method: string;
  readonly timings: readonly KernelTiming[];
}

export interface Ceilings {
  readonly bytesPerSecond: number;
  readonly flopsPerSecond: number;
  /** Of the float16 product, on a GPU. */
  readonly halfFlopsPerSecond?: number;
}

export interface ShaderProblem {
  readonly line: number;
  readonly column: number;
  readonly length: number;
  readonly message: string;
}

export type RaceResult =
  | { readonly outcome: "invalid"; readonly problems: readonly ShaderProblem[] }
  | {
      readonly outcome: "timed";
      readonly original: Spread;
      readonly edited: Spread;
      readonly agreement: Agreement;
      readonly compileMilliseconds: number;
      readonly method: string;
    };

export interface Failure {
  readonly name: string;
  readonly message: string;
  /** The script's frames, innermost first. */
  readonly trace: readonly Site[];
}

export type ConsoleLevel = "log" | "warn" | "error";

export type Report =
  /** `text` carries its own line ends. */
  | { readonly type: "console"; readonly level: ConsoleLevel; readonly text: string; readonly site: number }
  /** Stands in for output that waits on a device, in case the script never lets that come. */
  | {
      readonly type: "preview";
      readonly id: number;
      readonly level: ConsoleLevel;
      readonly text: string;
      readonly site: number;
    }
  /** The previews up to this one have been followed by the real thing. */
  | { readonly type: "previewed"; readonly id: number }
  | {
      readonly type: "points";
      readonly chart: string;
      readonly series: string;
      readonly x: readonly number[];
      /** Null stands for a value that is not finite. */
      readonly y: readonly (number | null)[];
      readonly options: ChartOptions;
    }
  | { readonly type: "picture"; readonly picture: Picture }
  | { readonly type: "table"; readonly table: Table }
  /** All of `max-autotune`'s choices so far, to be given to later runs. */
  | { readonly type: "tuning"; readonly tuning: string }
  /** Nothing done and no label take the bar away. */
  | { readonly type: "progress"; readonly fraction: number; readonly label: string }
  /** The device that the script uses. Python starts on the CPU, whichever was picked. */
  | { readonly type: "device"; readonly device: DeviceReport }
  | { readonly type: "program"; readonly program: ProgramArtifact }
  | { readonly type: "notice"; readonly notice: NoticeArtifact }
  | { readonly type: "profile"; readonly profile: Profile }
  /** For how long the GPU worked in one step of that profile, when its kernels ran as they do with no profile. */
  | { readonly type: "busy"; readonly label: string; readonly milliseconds: number }
  | { readonly type: "memory"; readonly seconds: number; readonly bytes: number; readonly peak: number }
  | { readonly type: "measurement"; readonly measurement: Measurement }
  | { readonly type: "ceilings"; readonly ceilings: Ceilings }
  | { readonly type: "sharding"; readonly plan: ShardingPlan }
  /** A zip, for the model of this name. */
  | { readonly type: "export"; readonly name: string; readonly bytes: Uint8Array<ArrayBuffer> }
  | { readonly type: "race"; readonly result: RaceResult }
  /** The shader of this one of the job's `kernels` has been generated. */
  | { readonly type: "replaced"; readonly index: number }
  | { readonly type: "step"; readonly step: FoundStep }
  | { readonly type: "trial"; readonly trial: Trial }
  | { readonly type: "finished"; readonly failure: Failure | null };

export type WorkerMessage =
  | { readonly type: "ready"; readonly devices: readonly DeviceReport[] }
  | { readonly type: "reports"; readonly reports: readonly Report[] }
  | { readonly type: "request"; readonly id: number; readonly request: HostRequest };

/** What Python starts from, since the worker can fetch nothing. */
export interface PythonFiles {
  /** Pyodide's `pyodide.asm.mjs`, `pyodide.asm.wasm`, standard library and lock file. */
  readonly loader: string;
  readonly interpreter: ArrayBuffer;
  readonly standardLibrary: ArrayBuffer;
  readonly lock: string;
  /** A zip of `torch` and our other packages. */
  readonly library: ArrayBuffer;
}

export const PYPI = { index: "https://pypi.org/simple/", files: "https://files.pythonhosted.org/packages/" } as const;
export const PYPI_JSON = "application/vnd.pypi.simple.v1+json";

export interface BootOptions {
  /** Gives any adapter Apple's limits and tiles, so that `mps` exists. */
  readonly appleProfile: boolean;
  /** The worker may not import `blob:` URLs. */
  readonly dataModules?: boolean;
  readonly python?: PythonFiles;
}
