/** `brazier run FILE.py`: the machine's own Python, with the engine at the other end of a pipe. */
import { spawn } from "node:child_process";
import { constants } from "node:os";
import { basename } from "node:path";
import type { Duplex } from "node:stream";
import { setSiteNamer } from "../core/events.ts";
import { frontEnd } from "../host/index.ts";
import { Bridge, type Embedder, type PythonSite, type Reply } from "../python/index.ts";

const HEADER_BYTES = 8;

/** It must parse in any Python, to say that one is too old. */
const START = `import sys
if sys.version_info < (3, 11): sys.exit("Brazier needs Python 3.11 or later, and %s is %d.%d. Name another in BRAZIER_PYTHON." % ((sys.executable,) + sys.version_info[:2]))
sys.path[0] = sys.argv[1]
from brazier._run import run_in_terminal
run_in_terminal(3, sys.argv[2:])`;

function send(pipe: Duplex, { text, bytes }: Reply): void {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  const encoded = Buffer.from(text);
  header.writeUInt32LE(encoded.length, 0);
  header.writeUInt32LE(
    bytes.reduce((total, { length }) => total + length, 0),
    4,
  );
  pipe.write(Buffer.concat([header, encoded, ...bytes]));
}

/** A message is the count of its numbers and that of its bytes, and then both. Python sends none while it waits. */
function serve(pipe: Duplex, bridge: Bridge): void {
  let chunks: Buffer[] = [];
  let [length, needed] = [0, HEADER_BYTES];
  pipe.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    if ((length += chunk.length) < needed) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (needed = HEADER_BYTES; rest.length >= HEADER_BYTES; needed = HEADER_BYTES) {
      const numbersEnd = HEADER_BYTES + 8 * rest.readUInt32LE(0);
      if (rest.length < (needed = numbersEnd + rest.readUInt32LE(4))) break;
      // A copy, for its alignment.
      const numbers = new Float64Array(new Uint8Array(rest.subarray(HEADER_BYTES, numbersEnd)).buffer);
      const answer = bridge.receive(
        numbers,
        new Uint8Array(rest.buffer, rest.byteOffset + numbersEnd, needed - numbersEnd),
      );
      if (answer instanceof Promise) void answer.then((reply) => reply && send(pipe, reply));
      else if (answer) send(pipe, answer);
      rest = rest.subarray(needed);
    }
    [chunks, length] = [rest.length > 0 ? [rest] : [], rest.length];
  });
  // Python may end while a reply is on its way.
  pipe.on("error", () => undefined);
}

export interface PythonJob extends Pick<Embedder, "hasGpu" | "helpers"> {
  /** The folder that holds the package `torch`. */
  readonly packages: string;
  readonly argv: readonly string[];
}

/** Gives the exit status. */
export function runPython({ packages, argv, hasGpu, helpers }: PythonJob): Promise<number> {
  const sites: PythonSite[] = [];
  setSiteNamer((site) => `${basename(sites[site - 1].file)}:${sites[site - 1].line}`);
  // Python goes on between two messages, so a training step that waits for its optimizer may stay open.
  frontEnd.yielded = () => new Promise(() => undefined);
  const bridge = new Bridge({ hasGpu, helpers, siteOf: (site) => sites.push(site) });
  const python = process.env.BRAZIER_PYTHON || "python3";
  const child = spawn(python, ["-c", START, packages, ...argv], { stdio: ["inherit", "inherit", "inherit", "pipe"] });
  serve(child.stdio[3] as Duplex, bridge);
  // A terminal sends Ctrl+C to Python too, and the script may go on after it.
  process.on("SIGINT", () => process.stdin.isTTY || child.kill("SIGINT"));
  for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  return new Promise((resolve) => {
    child.on("error", (error) => {
      console.error(
        `brazier: cannot start ${python} (${error.message}). Name a Python 3.11 or later in BRAZIER_PYTHON.`,
      );
      resolve(127);
    });
    child.on("exit", (status, signal) => resolve(status ?? 128 + constants.signals[signal ?? "SIGKILL"]));
  });
}
