import { describe, it } from "vitest";
import { catalogue, compareWithReference, randomCases } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

const backend = createWasmBackend();

describe("the CPU back end agrees with the reference", () => {
  for (const testCase of [...catalogue(), ...randomCases(300)]) {
    it(testCase.name, () => compareWithReference(backend, testCase));
  }
});
