/** Monaco's TypeScript worker, with our own warnings added to the compiler's. */
import { initialize, ts, TypeScriptWorker } from "monaco-editor/languages/features/typescript/ts.worker";
import { findObjectConditions } from "./conditions.ts";
import { findPitfalls } from "./pitfalls.ts";

const WARNING = { category: 0, code: 90001 };

class ScriptWorker extends TypeScriptWorker {
  override async getSemanticDiagnostics(fileName: string): Promise<object[]> {
    const diagnostics = await super.getSemanticDiagnostics(fileName);
    const program = this._languageService.getProgram();
    const warnings = program
      ? [findObjectConditions, findPitfalls].flatMap((find) => find(ts.typescript, program, fileName))
      : [];
    return [...diagnostics, ...warnings.map((warning) => ({ ...warning, ...WARNING }))];
  }
}

self.onmessage = () => initialize((context, data) => new ScriptWorker(context, data));
