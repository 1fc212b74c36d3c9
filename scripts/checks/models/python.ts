import { execFileSync } from "node:child_process";

export const PYTHON = process.env.BRAZIER_PYTHON || "python3";

/** Runs one of the scripts beside this file, and gives the JSON that it prints last. */
export function askPython<T>(script: string, ...args: string[]): T {
  const output = execFileSync(PYTHON, [`scripts/checks/models/${script}`, ...args], {
    encoding: "utf8",
    maxBuffer: 2 ** 26,
    stdio: ["ignore", "pipe", "inherit"],
  });
  return JSON.parse(output.trim().split("\n").at(-1) ?? "") as T;
}
