import { spawn } from "node:child_process";
import { once } from "node:events";

/** Runs a shell command and says how it went. With `quiet`, its output comes in one piece at its end. */
export async function runStep(command: string, quiet = false): Promise<boolean> {
  const start = performance.now();
  if (!quiet) console.log(`\n> ${command}`);
  const child = spawn(command, { shell: true, stdio: quiet ? ["ignore", "pipe", "pipe"] : "inherit" });
  const output: Buffer[] = [];
  for (const stream of [child.stdout, child.stderr]) stream?.on("data", (chunk: Buffer) => output.push(chunk));
  const [status] = await once(child, "close");
  if (quiet) process.stdout.write(`\n> ${command}\n${Buffer.concat(output)}`);
  console.log(`${status === 0 ? "Done" : "FAILED"} in ${Math.round((performance.now() - start) / 1000)} s: ${command}`);
  return status === 0;
}

/** Runs the commands in order, `width` at a time, and returns those that failed. */
export async function runSteps(commands: readonly string[], width = 1): Promise<string[]> {
  const waiting = [...commands];
  const failed: string[] = [];
  const work = async (): Promise<void> => {
    for (let command; (command = waiting.shift());) if (!(await runStep(command, width > 1))) failed.push(command);
  };
  await Promise.all(Array.from({ length: width }, work));
  return failed;
}

/** Prints what failed, and gives the exit status. */
export function conclude(failed: readonly string[]): number {
  for (const command of failed) console.error(`FAILED: ${command}`);
  return failed.length > 0 ? 1 : 0;
}
