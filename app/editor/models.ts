/** Keeps one Monaco model for each file of the open project. */
import { notify } from "../store/notices.ts";
import { currentLanguage, useProject, writeSourceFile } from "../store/project.ts";
import { configureTypeScript, recheckAll } from "./language-service.ts";
import { monaco } from "./monaco.ts";

const models = new Map<string, monaco.editor.ITextModel>();
let syncing = false;
/** Until checking starts, files are only coloured. */
let language = "block";
let checking: Promise<void> | undefined;
let analysing: Promise<void> | undefined;

function createModel(name: string, text: string): monaco.editor.ITextModel {
  const isPython = name.endsWith(".py");
  const model = monaco.editor.createModel(text, isPython ? "python" : language, monaco.Uri.file(name));
  if (isPython) model.detectIndentation(true, 4);
  model.setEOL(monaco.editor.EndOfLineSequence.LF);
  model.onDidChangeContent(() => {
    if (!syncing) writeSourceFile(name, model.getValue());
  });
  return model;
}

function sync(files: Readonly<Record<string, string>>, sameProject: boolean): void {
  syncing = true;
  for (const [name, model] of models) {
    if (Object.hasOwn(files, name)) continue;
    model.dispose();
    models.delete(name);
  }
  for (const [name, text] of Object.entries(files)) {
    const model = models.get(name);
    if (!model) models.set(name, createModel(name, text));
    // Undo must never bring one project's text into another.
    else if (!sameProject) model.setValue(text);
    else if (model.getValue() !== text.replaceAll("\r\n", "\n")) {
      model.pushEditOperations([], [{ range: model.getFullModelRange(), text }], () => null);
    }
  }
  syncing = false;
}

sync(useProject.getState().document.files, false);
/** The files that have changed since all were last checked. */
const changed = new Set<string>();
useProject.subscribe(({ id, activeFile, document: { files } }, before) => {
  const old = before.document.files;
  if (files !== old) {
    sync(files, id === before.id);
    for (const name of Object.keys({ ...files, ...old })) if (files[name] !== old[name]) changed.add(name);
  }
  if (language !== "typescript" || [...changed].every((name) => name === activeFile)) return;
  changed.clear();
  recheckAll();
});

export const modelOf = (name: string): monaco.editor.ITextModel | null => models.get(name) ?? null;

function startAnalysingPython(): void {
  analysing ??= import("./python/analyser.ts")
    .then(({ startAnalyser }) => startAnalyser())
    .catch(() =>
      notify("error", "Python's analyser did not load, so the editor has no completions. Reload to try again."),
    );
}

/** Each language's service is large and slow to start, so it waits until the user turns to the editor. */
export function startChecking(): void {
  if (currentLanguage() === "python") return startAnalysingPython();
  checking ??= configureTypeScript().then(
    () => {
      language = "typescript";
      for (const [name, model] of models) if (name.endsWith(".ts")) monaco.editor.setModelLanguage(model, language);
    },
    () =>
      notify("error", "The engine's types did not load, so the editor cannot check your code. Reload to try again."),
  );
}
