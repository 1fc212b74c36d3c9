/** Takes what the user dropped or picked: a project, source files, notebooks or data. */
import { chooseEntry } from "../python/entry.ts";
import { notebookToScript } from "../python/notebook.ts";
import { restoreDataFiles, saveDataFile } from "../store/data-files.ts";
import { notify, notifyFailure, offerUndo } from "../store/notices.ts";
import { addSourceFile, currentLanguage, newDocument, openDraft, updateProject, useProject } from "../store/project.ts";
import { showPanel } from "../store/view.ts";
import { plural } from "../ui/format.ts";
import { entryOf, LANGUAGES, MAX_SOURCE_FILES } from "./document.ts";
import { type Dropped, listDropped, textOf } from "./dropped.ts";
import type { Files } from "./short-form.ts";
import { importProject } from "./transfer.ts";

const isPython = ({ path }: Dropped): boolean => /\.(py|ipynb)$/i.test(path);

/** A project is known by its content, since files get renamed. One that is cut off is still known by its name. */
async function isProjectFile(file: File): Promise<boolean> {
  if (/\.brazier( ?\(\d+\))?\.zip$/i.test(file.name)) return true;
  return (await file.slice(0, 2).text()) === "PK" && (await import("./archive.ts")).isArchive(file);
}

async function receiveData({ path, file }: Dropped): Promise<void> {
  const replaced = await saveDataFile(path, file, "user");
  if (replaced) offerUndo(`Replaced ${path}.`, () => restoreDataFiles(replaced.project, [replaced]));
  else if (!path.includes("/")) notify("info", `Added ${path} to the project.`);
}

/** An import names the file, so its name is made plain: "my modèle.ts" becomes "my-modele.ts". */
async function receiveTypeScript(file: File): Promise<void> {
  const stem = file.name
    .slice(0, -3)
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .replace(/[^\w.-]+/g, "-");
  const wanted = `${stem.replace(/^\W+|-+$/g, "").slice(0, 60) || "module"}.ts`;
  const name = addSourceFile(wanted, await textOf(file));
  showPanel("editor");
  if (name === file.name) return;
  notify("info", `Added ${file.name} as ${name}. Run starts at ${LANGUAGES.typescript.main}, which can import it.`);
}

async function readPython(dropped: readonly Dropped[]): Promise<Files> {
  const files: Files = {};
  // A notebook gives way to a script of the same name.
  for (const { path, file } of dropped.toSorted((a, b) => Number(/py$/i.test(a.path)) - Number(/py$/i.test(b.path)))) {
    try {
      const text = await textOf(file);
      const stem = path.normalize().replace(/\.\w+$/, "");
      const name = `${stem.replace(/(?<=^|\/)[^\p{L}\p{N}_]|[^\p{L}\p{N}_ .()+/-]/gu, "_") || "script"}.py`;
      if (!LANGUAGES.python.fileName.test(name)) throw new Error(`The name of ${path} is too long.`);
      files[name] = /\.py$/i.test(path) ? text : notebookToScript(text, file.name);
    } catch (error) {
      notifyFailure(error);
    }
  }
  return files;
}

/** `name` is that of a new project for them. Without one they join the open project, and replace their namesakes. */
function addPython(added: Files, name?: string): void {
  const before = useProject.getState().document;
  const files = name === undefined ? { ...before.files, ...added } : added;
  if (Object.keys(files).length > MAX_SOURCE_FILES) {
    throw new Error(`A project holds ${MAX_SOURCE_FILES} source files. Drop only those that the script needs.`);
  }
  const entry = chooseEntry(files, Object.keys(added), name === undefined ? entryOf(before) : undefined);
  if (name !== undefined) {
    const blank = newDocument(name || entry.slice(0, -3), "", "python");
    openDraft({ ...blank, files, entry, settings: before.settings }, "own");
  }
  updateProject({ files, entry });
  useProject.setState({ activeFile: entry in added ? entry : Object.keys(added)[0] });
  showPanel("editor");
  const replaced = name === undefined ? Object.keys(added).filter((file) => Object.hasOwn(before.files, file)) : [];
  if (replaced.length === 0) return;
  const old = Object.fromEntries(replaced.map((file) => [file, before.files[file]]));
  offerUndo(`Replaced ${replaced.length > 3 ? plural(replaced.length, "file") : replaced.join(", ")}.`, () =>
    updateProject({ files: { ...useProject.getState().document.files, ...old } }),
  );
}

/** Python files start a project, unless a Python project of the user's own is open. Gives the other files. */
async function receivePython(dropped: readonly Dropped[]): Promise<readonly Dropped[]> {
  const isNew = currentLanguage() !== "python" || useProject.getState().status === "draft";
  // A folder that starts a project is that project.
  const top = dropped[0].path.slice(0, dropped[0].path.indexOf("/") + 1);
  const root = isNew && dropped.every(({ path }) => path.startsWith(top)) ? top : "";
  const inRoot = dropped.map(({ path, file }) => ({ path: path.slice(root.length), file }));
  const added = await readPython(inRoot.filter(isPython));
  if (Object.keys(added).length > 0) addPython(added, isNew ? root.slice(0, -1).slice(0, 100) : undefined);
  return inRoot.filter((item) => !isPython(item));
}

async function receive(dropped: readonly Dropped[]): Promise<void> {
  const rest = dropped.some(isPython) ? await receivePython(dropped) : dropped;
  const inFolders = rest.filter(({ path }) => path.includes("/")).length;
  if (inFolders > 0 && currentLanguage() !== "python") {
    throw new Error("A TypeScript project has no folders. Drop the files that are in it.");
  }
  for (const item of rest) {
    const { path, file } = item;
    try {
      if (!path.includes("/") && (await isProjectFile(file))) await importProject(file);
      else if (/\.ts$/i.test(path) && currentLanguage() === "typescript") await receiveTypeScript(file);
      else await receiveData(item);
    } catch (error) {
      // Some browsers hand over a folder as a file that cannot be read.
      const unreadable = error instanceof DOMException && /^Not(Found|Readable)Error$/.test(error.name);
      notifyFailure(unreadable ? `${path} could not be read. If it is a folder, drop the files in it.` : error);
    }
  }
  if (inFolders > 0) notify("info", `Added ${plural(inFolders, "file")} in folders to the project.`);
}

export const receiveFiles = (files: readonly File[]): Promise<void> =>
  receive(files.map((file) => ({ path: file.name, file }))).catch(notifyFailure);

export const receiveDrop = (transfer: DataTransfer): Promise<void> =>
  listDropped(transfer).then(receive).catch(notifyFailure);
