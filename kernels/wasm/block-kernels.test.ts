import { it } from "vitest";
import { blockCases, compareWithReference, randomBlockCases } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

const backend = createWasmBackend();

it.each([...blockCases(), ...randomBlockCases(40)])("agrees with the interpreter on $name", (each) =>
  compareWithReference(backend, each),
);
