import { engineVersion } from "virtual:brazier/engine";
import { create } from "zustand";
import type { KernelEdit } from "../../engine/protocol/index.ts";
import { DEFAULT_EXAMPLE } from "../examples/index.ts";
import {
  ENTRY,
  FORMAT_VERSION,
  MAX_SOURCE_FILES,
  projectDocument,
  type ProjectDocument,
  SOURCE_NAME,
} from "../share/document.ts";
import { readStored, storedKeys, warnUnsaved, writeStored } from "./storage.ts";

/** Sources go to localStorage because it writes at once, so a reload loses nothing, and it tells other tabs. */
const PREFIX = "brazier.project.";
const LAST_OPEN = "brazier.open";

export interface StoredProject {
  readonly id: string;
  readonly modified: number;
  readonly document: ProjectDocument;
}

interface ProjectState {
  readonly id: string;
  readonly document: ProjectDocument;
  readonly origin: "example" | "shared" | "own";
  /** An example or a link is a draft until it is changed. Then it becomes a new project, beside the others. */
  readonly status: "draft" | "saved" | "unsaved";
  readonly activeFile: string;
}

/** Projects that storage refused. They stay in the list for the life of the tab. */
const unsaved = new Map<string, StoredProject>();

function readProject(id: unknown): StoredProject | undefined {
  if (typeof id !== "string") return undefined;
  if (unsaved.has(id)) return unsaved.get(id);
  const stored = readStored(PREFIX + id) as Partial<StoredProject> | null;
  const parsed = projectDocument.safeParse(stored?.document);
  return parsed.success ? { id, modified: Number(stored?.modified), document: parsed.data } : undefined;
}

export function listProjects(): StoredProject[] {
  const ids = storedKeys().flatMap((key) => (key.startsWith(PREFIX) ? [key.slice(PREFIX.length)] : []));
  const projects = [...new Set([...ids, ...unsaved.keys()])].flatMap((id) => readProject(id) ?? []);
  return projects.sort((a, b) => b.modified - a.modified);
}

export function newDocument(name: string, source: string): ProjectDocument {
  return projectDocument.parse({ version: FORMAT_VERSION, engine: engineVersion, name, files: { [ENTRY]: source } });
}

function draftState(document: ProjectDocument, origin: ProjectState["origin"]): ProjectState {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  return { id, document, origin, status: "draft", activeFile: ENTRY };
}

function storedState({ id, document }: StoredProject): ProjectState {
  return { id, document, origin: "own", status: unsaved.has(id) ? "unsaved" : "saved", activeFile: ENTRY };
}

function initialState(): ProjectState {
  const last = readProject(readStored(LAST_OPEN, "sessionStorage")) ?? readProject(readStored(LAST_OPEN));
  return last ? storedState(last) : draftState(newDocument(DEFAULT_EXAMPLE.title, DEFAULT_EXAMPLE.source), "example");
}

export const useProject = create<ProjectState>(initialState);

/** A link in the address bar would come back on reload, in place of what is open now. */
function forgetAddress(): void {
  if (location.hash) history.replaceState(null, "", location.pathname + location.search);
}

function remember(id: string): void {
  writeStored(LAST_OPEN, id);
  writeStored(LAST_OPEN, id, "sessionStorage");
  forgetAddress();
}

export function openDraft(document: ProjectDocument, origin: ProjectState["origin"]): void {
  if (origin !== "shared") forgetAddress();
  useProject.setState(draftState(document, origin));
}

export function openProject(project: StoredProject): void {
  remember(project.id);
  useProject.setState(storedState(project));
}

export function updateProject(change: Partial<ProjectDocument>): void {
  const { id, document: before, status } = useProject.getState();
  const project = { id, modified: Date.now(), document: { ...before, ...change } };
  const error = writeStored(PREFIX + id, project);
  if (error) {
    unsaved.set(id, project);
    if (status !== "unsaved") warnUnsaved(error);
  } else unsaved.delete(id);
  remember(id);
  useProject.setState({ document: project.document, status: error ? "unsaved" : "saved" });
}

export const keepProject = (): void => updateProject({});

/** Choosing a device is not work, so it leaves a draft a draft. */
export function updateSettings(change: Partial<ProjectDocument["settings"]>): void {
  const { document, status } = useProject.getState();
  const settings = { ...document.settings, ...change };
  if (status === "draft") useProject.setState({ document: { ...document, settings } });
  else updateProject({ settings });
}

export function deleteProject(id: string): void {
  unsaved.delete(id);
  writeStored(PREFIX + id, null);
  if (useProject.getState().id === id) useProject.setState(initialState());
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
  for (let copy = 2; Object.hasOwn(files, name); copy++) name = `${wanted.slice(0, -3).slice(0, 50)}-${copy}.ts`;
  writeSourceFile(name, text);
  useProject.setState({ activeFile: name });
  return name;
}

export function renameSourceFile(from: string, to: string): void {
  const { files } = useProject.getState().document;
  if (from === to) return;
  if (!SOURCE_NAME.test(to)) throw new Error("A file's name has letters, digits, dots and dashes, and ends in .ts.");
  if (Object.hasOwn(files, to)) throw new Error(`The project already has a file named ${to}.`);
  const entries = Object.entries(files).map(([name, text]) => [name === from ? to : name, text] as const);
  updateProject({ files: Object.fromEntries(entries) });
  useProject.setState({ activeFile: to });
}

export function deleteSourceFile(name: string): void {
  const { [name]: removed, ...files } = useProject.getState().document.files;
  useProject.setState({ activeFile: ENTRY });
  updateProject({ files });
}

export function writeKernelEdit(edit: KernelEdit): void {
  const others = useProject.getState().document.edits.filter(({ original }) => original !== edit.original);
  updateProject({ edits: edit.edited === edit.original ? others : [...others, edit] });
}

window.addEventListener("storage", ({ key }) => {
  const { id, activeFile } = useProject.getState();
  if (key !== PREFIX + id) return;
  const document = readProject(id)?.document;
  if (!document) useProject.setState({ status: "draft" });
  else useProject.setState({ document, activeFile: Object.hasOwn(document.files, activeFile) ? activeFile : ENTRY });
});

window.addEventListener("beforeunload", (event) => {
  if (unsaved.size > 0) event.preventDefault();
});
