import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { readPorted, runPorted } from "../../testing/ported.ts";
import { SETUPS } from "../../testing/index.ts";

// Recorded by scripts/record/ported. scripts/checks/ported.ts runs the rest on a GPU.
const programs = readPorted(new URL("fixtures/ported.json.gz", import.meta.url));
const ON_GPU = ["numerical_hard_cases"];

describe.each(SETUPS)("PyTorch programs on $device, $mode", ({ device, mode }) => {
  test.each(programs.filter(({ name }) => device === "cpu" || ON_GPU.includes(name)))("$name", async (program) => {
    torch.set_default_device(device);
    expect(await runPorted(program, mode === "compiled")).toEqual([]);
  });
});
