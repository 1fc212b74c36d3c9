/** The transport for Python in the same thread: the bridge reads the queue in Pyodide's memory. */
import type { Bridge, Reply } from "./bridge/bridge.ts";

/** What is used of Pyodide's API. */
export interface Pyodide {
  readonly _module: { readonly HEAPU8: Uint8Array };
  registerJsModule(name: string, module: object): void;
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
