import { describe, it } from "vitest";
import {
  attentionCases,
  compareWithReference,
  matmulCases,
  scanCases,
  sortCases,
  spmmCases,
} from "../testing/index.ts";
import { openBackend } from "./testing/backend.ts";

const backend = await openBackend({ limits: "default" });

describe.each([
  ["matmul", matmulCases],
  ["attention", attentionCases],
  ["scan", scanCases],
  ["sort", sortCases],
  ["spmm", spmmCases],
])("%s within the default limits", (_, cases) => {
  it.each(cases().filter(({ cpuOnly }) => !cpuOnly))("$name", (testCase) => compareWithReference(backend, testCase));
});
