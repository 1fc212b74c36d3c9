/** The transport for Python in the same thread: the bridge reads the queue in Pyodide's memory. */
import type { Bridge, Reply } from "./bridge/bridge.ts";

/** What is used of Pyodide's API. */
export interface Pyodide {
  readonly _module: { readonly HEAPU8: Uint8Array };
  registerJsModule(name: string, module: object): void;
  runPython(code: string): unknown;
  runPythonAsync(code: string): Promise<unknown>;
}

export interface PythonFailure {
  /** The exception's class, and its text. */
  readonly name: string;
  readonly message: string;
  /** The user's frames, innermost first. */
  readonly trace: readonly { readonly file: string; readonly line: number; readonly function: string }[];
  /** The traceback as Python prints it. */
  readonly text: string;
}

export interface PythonOutcome {
  readonly status: number;
  readonly failure: PythonFailure | null;
}

/** Call it before the first operator. Importing `torch` needs no bridge. */
export function connectPyodide(pyodide: Pyodide, bridge: Bridge): void {
  let pending: Reply["bytes"] = [];
  // The length of the bytes leads the text.
  const textOf = (reply: Reply | undefined): string | undefined => {
    if (!reply) return undefined;
    pending = reply.bytes;
    return `${pending.reduce((total, { length }) => total + length, 0)} ${reply.text}`;
  };
  pyodide.registerJsModule("_brazier_bridge", {
    send(numbersAt: number, count: number, bytesAt: number, length: number): unknown {
      const heap = pyodide._module.HEAPU8;
      const numbers = new Float64Array(heap.buffer, numbersAt, count);
      const answer = bridge.receive(numbers, heap.subarray(bytesAt, bytesAt + length));
      return answer instanceof Promise ? answer.then(textOf) : textOf(answer);
    },
    take(address: number): void {
      for (const part of pending) pyodide._module.HEAPU8.set(part, (address += part.length) - part.length);
      pending = [];
    },
  });
}

/** Runs a file of Pyodide's file system as `python FILE ARG...` does. */
export async function runInPyodide(pyodide: Pyodide, file: string, args: readonly string[] = []): Promise<PythonOutcome> {
  const given = JSON.stringify(JSON.stringify([file, ...args]));
  const code = `__import__("brazier._run")._run.run_as_json(${given})`;
  return JSON.parse((await pyodide.runPythonAsync(code)) as string) as PythonOutcome;
}
