import { engineVersion } from "virtual:brazier/engine";
import { create } from "zustand";
import { DEFAULT_EXAMPLE, type Example, filesOf, nameOf } from "../examples/index.ts";
import {
  entryOf,
  type Language,
  isSameKernel,
  languageOf,
  LANGUAGES,
  MAX_SOURCE_FILES,
  projectDocument,
  type ProjectDocument,
} from "../share/document.ts";
import { notify, offerUndo, retract } from "./notices.ts";
import { renameImports } from "./rename-imports.ts";
import { askToPersist, noteAllSaved, readStored, storedKeys, warnUnsaved, writeStored, writeWork } from "./storage.ts";

/** Sources go to localStorage because it writes at once, so a reload loses nothing, and it tells other tabs. */
const PREFIX = "brazier.project.";
const LAST_OPEN = "brazier.open";
/** The example that this tab shows, which a reload brings back. */
const OPEN_EXAMPLE = "brazier.example";

export interface StoredProject {
  readonly id: string;
  readonly modified: number;
  /** When it was deleted. It can still be restored. */
  readonly deleted?: number;
  readonly document: ProjectDocument;
}

export interface ProjectState {
  readonly id: string;
  readonly document: ProjectDocument;
  readonly origin: "example" | "shared" | "own";
  /** An example or a link is a draft until it is changed. Then it becomes a new project, beside the others. */
  readonly status: "draft" | "saved" | "unsaved" | "deleted";
  readonly activeFile: string;
}

/** Projects that storage refused. They stay in the list for the life of the tab. */
const unsaved = new Map<string, StoredProject>();

function readProject(id: unknown): StoredProject | undefined {
  if (typeof id !== "string") return undefined;
  if (unsaved.has(id)) return unsaved.get(id);
  const stored = readStored(PREFIX + id) as Partial<StoredProject> | null;
  const parsed = projectDocument.safeParse(stored?.document);
  return parsed.success
    ? { id, modified: Number(stored?.modified), deleted: stored?.deleted, document: parsed.data }
    : undefined;
}

export function listProjects(): StoredProject[] {
  const ids = storedKeys().flatMap((key) => (key.startsWith(PREFIX) ? [key.slice(PREFIX.length)] : []));
  const projects = [...new Set([...ids, ...unsaved.keys()])].flatMap((id) => readProject(id) ?? []);
  return projects.sort((a, b) => b.modified - a.modified);
}

export function newDocument(name: string, source: string, language: Language = "typescript"): ProjectDocument {
  const { version, main } = LANGUAGES[language];
  return projectDocument.parse({ version, engine: engineVersion, name, files: { [main]: source } });
}

export function exampleDocument(example: Example): ProjectDocument {
  return { ...newDocument(example.title, "", example.language), files: filesOf(example), example: nameOf(example) };
}

function draftState(document: ProjectDocument, origin: ProjectState["origin"]): ProjectState {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  return { id, document, origin, status: "draft", activeFile: entryOf(document) };
}

function storedState({ id, document }: StoredProject): ProjectState {
  return { id, document, origin: "own", status: unsaved.has(id) ? "unsaved" : "saved", activeFile: entryOf(document) };
}

function initialState(): ProjectState {
  const example = projectDocument.safeParse(readStored(OPEN_EXAMPLE, "sessionStorage"));
  if (example.success) return draftState(example.data, "example");
  const last = [readStored(LAST_OPEN, "sessionStorage"), readStored(LAST_OPEN)]
    .map(readProject)
    .find((project) => project && !project.deleted);
  return last ? storedState(last) : draftState(exampleDocument(DEFAULT_EXAMPLE), "example");
}

export const useProject = create<ProjectState>(initialState);
export const useLanguage = (): Language => useProject(({ document }) => languageOf(document));
export const currentLanguage = (): Language => languageOf(useProject.getState().document);
/** Counts the changes to the list of projects, in any tab. */
export const useProjectList = create(() => ({ changes: 0 }));
const noteListChange = (): void => useProjectList.setState(({ changes }) => ({ changes: changes + 1 }));

/** A link in the address bar would come back on reload, in place of what is open now. */
function forgetAddress(): void {
  if (location.hash) history.replaceState(null, "", location.pathname + location.search);
}

function remember(id: string): void {
  writeStored(LAST_OPEN, id);
  writeStored(LAST_OPEN, id, "sessionStorage");
  writeStored(OPEN_EXAMPLE, null, "sessionStorage");
  forgetAddress();
}

export function openDraft(document: ProjectDocument, origin: ProjectState["origin"]): void {
  if (origin !== "shared") forgetAddress();
  useProject.setState(draftState(document, origin));
}

export function openExample(document: ProjectDocument): void {
  writeStored(OPEN_EXAMPLE, document, "sessionStorage");
  openDraft(document, "example");
}

/** It is read anew, since another tab may have changed it. */
export function openProject(id: string): void {
  const project = readProject(id);
  if (!project || project.deleted) return notify("error", "That project was deleted in another tab.");
  remember(id);
  useProject.setState(storedState(project));
}

/** Goes back to what was open before a page that took its place. */
export function reopen(before: ProjectState): void {
  const stored = readProject(before.id);
  if (stored && !stored.deleted) return openProject(before.id);
  forgetAddress();
  useProject.setState(draftState(before.document, before.origin));
}

/** Gives the error, if storage refused it. */
function store(project: StoredProject): unknown {
  const error = writeWork(PREFIX + project.id, project);
  if (error) unsaved.set(project.id, project);
  else unsaved.delete(project.id);
  if (unsaved.size === 0) noteAllSaved("sources");
  noteListChange();
  return error;
}

export function updateProject(change: Partial<ProjectDocument>): void {
  const { id, document: before, status } = useProject.getState();
  const document = { ...before, ...change };
  const error = store({ id, modified: Date.now(), document });
  if (error && status !== "unsaved") warnUnsaved("sources", error);
  if (status === "deleted") retract("project");
  askToPersist();
  remember(id);
  useProject.setState({ document, status: error ? "unsaved" : "saved" });
}

export const keepProject = (): void => updateProject({});

/** Choosing a device is not work, so it leaves a draft a draft. */
export function updateSettings(change: Partial<ProjectDocument["settings"]>): void {
  const { document, status } = useProject.getState();
  const settings = { ...document.settings, ...change };
  if (status === "draft" || status === "deleted") useProject.setState({ document: { ...document, settings } });
  else updateProject({ settings });
}

/** There may be room now for what storage refused. */
function storeUnsaved(): void {
  for (const project of [...unsaved.values()]) if (unsaved.has(project.id)) store(project);
  const { id, status } = useProject.getState();
  if (status === "unsaved" && !unsaved.has(id)) useProject.setState({ status: "saved" });
}

export function deleteProject(id: string): void {
  const project = readProject(id);
  if (project) store({ ...project, deleted: Date.now() });
  if (useProject.getState().id === id) useProject.setState(initialState());
  storeUnsaved();
}

export function restoreProject(id: string): void {
  const project = readProject(id);
  if (project) store({ ...project, deleted: undefined });
  followStorage();
}

export function eraseProject(id: string): void {
  unsaved.delete(id);
  writeStored(PREFIX + id, null);
  if (unsaved.size === 0) noteAllSaved("sources");
  noteListChange();
}

export function removeOthersResults(): void {
  const { results } = useProject.getState().document;
  updateProject({ results: [] });
  offerUndo("Removed the others' results.", () => updateProject({ results }));
}

export function writeSourceFile(name: string, text: string): void {
  const { files } = useProject.getState().document;
  if (files[name] !== text) updateProject({ files: { ...files, [name]: text } });
}

/** Takes another name where `wanted` is in use, shows the file, and gives its name. */
export function addSourceFile(wanted: string, text: string): string {
  const { files } = useProject.getState().document;
  if (Object.keys(files).length >= MAX_SOURCE_FILES) throw new Error(`A project holds ${MAX_SOURCE_FILES} files.`);
  let name = wanted;
  // Python cannot import a name with a dash.
  const numbered = (copy: number): string =>
    wanted.endsWith(".py")
      ? `${wanted.slice(0, -3).slice(0, 190)}_${copy}.py`
      : `${wanted.slice(0, -3).slice(0, 50)}-${copy}.ts`;
  for (let copy = 2; Object.hasOwn(files, name); copy++) name = numbered(copy);
  writeSourceFile(name, text);
  useProject.setState({ activeFile: name });
  return name;
}

export function renameSourceFile(from: string, to: string): void {
  const { document } = useProject.getState();
  const { files } = document;
  const { fileName, extension } = LANGUAGES[languageOf(document)];
  if (from === to) return;
  if (!fileName.test(to))
    throw new Error(`A file's name has letters, digits, dots and dashes, and ends in ${extension}.`);
  if (Object.hasOwn(files, to)) throw new Error(`The project already has a file named ${to}.`);
  const entries = Object.entries(files).map(
    ([name, text]) => [name === from ? to : name, renameImports(text, from, to)] as const,
  );
  const { [from]: given, ...others } = document.arguments ?? {};
  updateProject({
    files: Object.fromEntries(entries),
    ...(from === entryOf(document) && { entry: to }),
    ...(given && { arguments: { ...others, [to]: given } }),
  });
  useProject.setState({ activeFile: to });
}

export function deleteSourceFile(name: string): void {
  const { document } = useProject.getState();
  const { [name]: removed, ...files } = document.files;
  useProject.setState({ activeFile: entryOf(document) });
  updateProject({ files });
  offerUndo(`Deleted ${name}.`, () => addSourceFile(name, removed));
}

export const argumentsOf = (document: ProjectDocument): string => document.arguments?.[entryOf(document)] ?? "";

export function writeArguments(text: string): void {
  const { document } = useProject.getState();
  updateProject({ arguments: { ...document.arguments, [entryOf(document)]: text } });
}

export function writeKernelEdit(edit: ProjectDocument["edits"][number]): void {
  const others = useProject.getState().document.edits.filter((other) => !isSameKernel(other, edit));
  updateProject({ edits: edit.edited === edit.original ? others : [...others, edit] });
}

/** Takes up what another tab has done to the open project. */
function followStorage(): void {
  const { id, activeFile, status, document: shown } = useProject.getState();
  if (status === "draft" || status === "unsaved") return;
  const project = readProject(id);
  if (!project || project.deleted) {
    retract("project");
    const text = project
      ? "This project was deleted in another tab."
      : "This project was deleted for good in another tab, with its data files. Its sources are still here.";
    notify("error", text, { topic: "project", action: { label: "Keep it", perform: keepProject } });
    return useProject.setState({ status: "deleted" });
  }
  if (status === "deleted") retract("project");
  const document = JSON.stringify(project.document) === JSON.stringify(shown) ? shown : project.document;
  const hasFile = Object.hasOwn(document.files, activeFile);
  useProject.setState({ document, status: "saved", activeFile: hasFile ? activeFile : entryOf(document) });
}

window.addEventListener("storage", ({ key }) => {
  noteListChange();
  if (key === null || key === PREFIX + useProject.getState().id) followStorage();
});
// A page hears of no changes while it waits in the browser's history.
window.addEventListener("pageshow", ({ persisted }) => persisted && followStorage());

useProject.subscribe((state, before) => {
  if (state.id !== before.id) retract("project");
  if (state.id !== before.id || state.document.files !== before.document.files) retract("link");
});
