import { ModuleKind, ScriptTarget, typescriptDefaults } from "monaco-editor/languages/features/typescript/register";
import { typesUrl } from "virtual:brazier/types";

const BUNDLER_RESOLUTION: number = 100;
const FORCE_MODULES = 3;

let checks = 0;

/** Monaco checks a file again only when that file changes, or a library does. */
export function recheckAll(): void {
  typescriptDefaults.addExtraLib(`// ${++checks}`, "file:///recheck.d.ts");
}

export async function configureTypeScript(): Promise<void> {
  typescriptDefaults.setCompilerOptions({
    target: ScriptTarget.ESNext,
    module: ModuleKind.ESNext,
    moduleResolution: BUNDLER_RESOLUTION,
    moduleDetection: FORCE_MODULES,
    lib: ["lib.esnext.d.ts", "lib.webworker.d.ts"],
    strict: true,
    noImplicitAny: false,
    skipLibCheck: true,
    noEmit: true,
    allowImportingTsExtensions: true,
    allowNonTsExtensions: true,
  });
  typescriptDefaults.setEagerModelSync(true);
  const declarations = (await (await fetch(typesUrl)).json()) as Record<string, string>;
  typescriptDefaults.setExtraLibs(
    Object.entries(declarations).map(([path, content]) => ({ filePath: `file:///node_modules/${path}`, content })),
  );
  typescriptDefaults.setDiagnosticsOptions({ noSuggestionDiagnostics: true });
}
