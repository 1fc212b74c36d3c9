import { existsSync, readdirSync, readFileSync } from "node:fs";
import { transformSync } from "esbuild";
import { afterEach, expect, test, vi } from "vitest";
import * as lang from "../engine/torch/lang/index.ts";
import * as torch from "../engine/index.ts";
import * as models from "../engine/models/index.ts";
import * as exporting from "../engine/export/index.ts";
import { operatorPage } from "./operator-page.ts";

const ROOT = new URL("../", import.meta.url);
const read = (path: string) => readFileSync(new URL(path, ROOT), "utf8");
const MODULES = { brazier: torch, "brazier/export": exporting, "brazier/lang": lang, "brazier/models": models };
const AsyncFunction = (async () => {}).constructor as FunctionConstructor;

// A block that is fenced as `ts fragment` is no whole program, and is left out.
const pages = ["README.md", ...readdirSync(new URL("docs", ROOT)).map((name) => `docs/${name}`)];
const samples = pages
  .filter((path) => path.endsWith(".md") && existsSync(new URL(path, ROOT)))
  .flatMap((path) =>
    [...read(path).matchAll(/^ *```ts\n([^]*?)^ *```/gm)].map(({ 1: code, index, input }) => ({
      place: `${path}:${input.slice(0, index).split("\n").length}`,
      code,
    })),
  );

afterEach(() => {
  torch.set_default_device(null);
  vi.restoreAllMocks();
});

test.each(samples)("the sample at $place runs", async ({ code }) => {
  const body = transformSync(code, { loader: "ts", target: "es2022" }).code.replace(
    /^import (?:\* as )?([^;]*?) from (".*");/gm,
    (_, names: string, path: string) => `const ${names.replaceAll(" as ", ": ")} = modules[${path}];`,
  );
  const assertions = vi.spyOn(console, "assert").mockImplementation(() => {});
  vi.spyOn(console, "log").mockImplementation(() => {});
  // The inner block lets a sample declare these names again.
  const run = new AsyncFunction("modules", "torch", "nn", "F", `"use strict"; { ${body} }`);
  await run(MODULES, torch, torch.nn, torch.nn.functional);
  expect(assertions.mock.calls.filter(([holds]) => !holds)).toEqual([]);
});

test("docs/operators.md is current: `npm run docs:operators` rewrites it", () => {
  expect(read("docs/operators.md")).toBe(operatorPage());
});
