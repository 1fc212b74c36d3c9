import { subscribe } from "../../../core/events.ts";
import type { DeviceName } from "../../../core/settings.ts";
import { onReference } from "../../../testing/reference.ts";
import { generateProgram } from "./generator.ts";
import { findDifference, runProgram } from "./programs.ts";
import * as torch from "../../../index.ts";

/** Compares one random program, compiled on each device, with eager mode on the reference interpreter. Gives the faults. */
export async function fuzz(seed: number, devices: readonly DeviceName[]): Promise<string[]> {
  const program = await onReference(() => generateProgram(seed));
  const expected = await onReference(() => runProgram(program));
  const faults: string[] = [];
  const stop = subscribe(
    (event) => event.type === "notice" && event.notice.kind === "fallback" && faults.push(event.notice.reason),
  );
  for (const device of devices) {
    try {
      const actual = await torch.device(device, () => runProgram(program, { dynamic: seed % 4 === 0 ? true : null }));
      const difference = findDifference(program, actual, expected);
      if (difference) faults.push(`${device}: ${difference}`);
    } catch (error) {
      faults.push(`${device}: ${error instanceof Error ? error.stack : String(error)}`);
    }
  }
  stop();
  return faults.map((fault) => `seed ${seed}: ${fault}\n${JSON.stringify(program)}`);
}
