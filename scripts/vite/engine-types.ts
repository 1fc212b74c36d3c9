import { execFile } from "node:child_process";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Plugin } from "vite";
import { generatedAsset } from "./generated-asset.ts";
import { scriptLibraries } from "./script-libraries.ts";

const FOLDER = ".cache/editor-types";
const COMPILER = "node_modules/typescript-native/bin/tsc";

async function emitDeclarations(): Promise<string> {
  const libraries = scriptLibraries();
  const compilerOptions = {
    noEmit: false,
    noCheck: true,
    declaration: true,
    emitDeclarationOnly: true,
    rootDir: "../..",
    outDir: "out",
    tsBuildInfoFile: "tsbuildinfo",
  };
  const files = libraries.map(([, path]) => `../../${path}`);
  const config = join(FOLDER, "tsconfig.json");
  await mkdir(FOLDER, { recursive: true });
  await writeFile(config, JSON.stringify({ extends: "../../tsconfig.base.json", compilerOptions, files }));
  await promisify(execFile)(process.execPath, [COMPILER, "-p", config]).catch((error: { stdout: string }) => {
    throw new Error(`The engine's declarations could not be emitted:\n${error.stdout}`);
  });

  const declarations: Record<string, string> = {};
  for (const path of (await readdir(join(FOLDER, "out"), { recursive: true })).sort()) {
    if (!path.endsWith(".d.ts")) continue;
    declarations[`brazier/source/${path.replaceAll("\\", "/")}`] = await readFile(join(FOLDER, "out", path), "utf8");
  }
  for (const [name, path] of libraries) declarations[`${name}/index.d.ts`] = `export * from "brazier/source/${path}";`;
  return JSON.stringify(declarations);
}

/** The engine's real declarations for the editor, by their path under node_modules. */
export function engineTypes(): Plugin {
  return generatedAsset({
    module: "virtual:brazier/types",
    exportName: "typesUrl",
    fileName: "engine-types.json",
    generate: emitDeclarations,
  });
}
