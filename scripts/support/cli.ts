import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ArgumentError } from "../../engine/core/errors.ts";

/** A fault in how a command was called, which needs no stack. */
export class UsageError extends Error {}

const isUsageError = (error: unknown): error is Error =>
  error instanceof UsageError ||
  error instanceof ArgumentError ||
  String((error as { code?: string })?.code).startsWith("ERR_PARSE_ARGS");

/** Runs a command and exits with its status. The exit is explicit because Dawn can keep the process alive. */
export async function runCommand(usage: string, command: () => Promise<number>): Promise<void> {
  let status = 0;
  if (process.argv.includes("--help")) console.log(usage);
  else {
    status = await command().catch((error: unknown) => {
      console.error(isUsageError(error) ? `${error.message}\n\n${usage}` : error);
      return 2;
    });
  }
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
  process.exit(status);
}

export function wholeNumber(option: string, text: string, least = 0): number {
  if (!/^\d+$/.test(text) || Number(text) < least)
    throw new UsageError(`${option} takes a whole number from ${least}, but got "${text}".`);
  return Number(text);
}

export function parseShard(text: string): [index: number, count: number] {
  const [index, count] = (/^(\d+)\/(\d+)$/.exec(text) ?? []).slice(1).map(Number);
  if (!(count > 0 && index <= count)) throw new UsageError(`--shard takes I/N with I at most N, but got "${text}".`);
  return [index, count];
}

/** Saves the running script, which `scripts/run.js` has made one self-contained file. */
export function saveBundle(folder: string, name: string): void {
  mkdirSync(folder, { recursive: true });
  copyFileSync(fileURLToPath(import.meta.url), join(folder, name));
  console.log(`Wrote ${join(folder, name)}`);
}
