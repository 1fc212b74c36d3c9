/** An instantiated module. */
export interface Program {
  readonly bytes: Uint8Array;
  readonly library?: Program;
  readonly exports: WebAssembly.Exports;
  readonly run: (begin: number, end: number, scratch: number) => void;
}

/** How a program's tasks are run. */
export interface Work {
  readonly tasks: number;
  /** Tasks for each call. V8 optimises a function only between calls, so long work takes many. */
  readonly chunk: number;
  readonly scratchBytes: number;
  /** Whether chunks may run at the same time, and are enough work for that to pay. */
  readonly parallel: boolean;
}
