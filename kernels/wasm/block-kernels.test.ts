import { it } from "vitest";
import { blockCases, compareWithReference } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

const backend = createWasmBackend();

it.each(blockCases())("agrees with the interpreter on $name", (each) => compareWithReference(backend, each));
