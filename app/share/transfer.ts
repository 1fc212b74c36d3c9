/** Moves projects in and out of the app, as links and as files. */
import { engineVersion } from "virtual:brazier/engine";
import { sum } from "../analysis/collections.ts";
import { thin } from "../analysis/series.ts";
import { findExample } from "../examples/find.ts";
import { filesOf } from "../examples/index.ts";
import { checkDataFiles, LARGE_BYTES, refreshDataFiles, restoreDataFiles } from "../store/data-files.ts";
import { keepResults } from "../store/kept-results.ts";
import { notify, retract } from "../store/notices.ts";
import { keepProject, openDraft, useProject } from "../store/project.ts";
import { ownResults } from "../store/results.ts";
import { select, useSelection } from "../store/selection.ts";
import { readStored, writeStored } from "../store/storage.ts";
import { bringForward, useView } from "../store/view.ts";
import { formatBytes, messageOf } from "../ui/format.ts";
import { offerFile } from "../ui/offer-file.ts";
import {
  hashFiles,
  languageOf,
  MAX_RESULTS,
  projectDocument,
  type ProjectDocument,
  type Results,
  titleOf,
} from "./document.ts";
import { decodeLink, encodeLink, isLink } from "./link.ts";
import { type Files, unplacedEdits } from "./short-form.ts";

const SHARED_POINTS = 300;
const round = (value: number): number => Number(value.toPrecision(5));

function compact(results: Results): Results {
  const charts = results.charts.map((chart) => ({
    ...chart,
    series: chart.series.map((series) => {
      const thinned = thin(series, SHARED_POINTS, chart.options.scatter);
      return { ...thinned, y: thinned.y.map((value) => value && round(value)) };
    }),
  }));
  return { ...results, charts };
}

/** The open project with its selection and, if wanted, everyone's results. */
function currentDocument(withResults: boolean): ProjectDocument {
  const { document } = useProject.getState();
  const own = ownResults(document);
  const results = [...document.results.slice(0, MAX_RESULTS - Number(Boolean(own))), ...(own ? [compact(own)] : [])];
  const { selection } = useSelection.getState();
  return { ...document, engine: engineVersion, selection, results: withResults ? results : [] };
}

async function exampleFiles(name: string | undefined): Promise<Files | undefined> {
  const example = name && (await findExample(name));
  return example ? filesOf(example) : undefined;
}

export interface Links {
  /** Null where the project is too large. */
  readonly whole: string | null;
  /** Only for a project that began as an example, and is still much like it. */
  readonly short: string | null;
}

export async function currentLinks(withResults: boolean): Promise<Links> {
  const { received: _received, ...document } = currentDocument(withResults);
  const example = await exampleFiles(document.example).catch(() => undefined);
  const fragments = await Promise.all([encodeLink(document), example ? encodeLink(document, example) : null]);
  const [whole, short] = fragments.map((fragment) => fragment && new URL(fragment, location.href).href);
  return { whole, short: short && short.length < 0.9 * (whole?.length ?? Infinity) ? short : null };
}

function showResults(all: readonly Results[]): void {
  if (all.some(({ speedup }) => speedup)) bringForward("speedup");
  else if (all.length > 0) bringForward(all.some(({ charts }) => charts.length > 0) ? "charts" : "benchmarks");
}

function openShared(document: ProjectDocument): void {
  openDraft({ ...document, received: hashFiles(document.files) }, "shared");
  select(document.selection);
  showResults(document.results);
}

/** Opens the link in the address bar, if there is one. Its code does not run. */
export async function openLink(): Promise<void> {
  if (!isLink(location.hash)) return;
  try {
    const document = await decodeLink(location.hash, exampleFiles);
    openShared(document);
    if (document.results.length > 0 || document.note) useView.setState({ report: useProject.getState().id });
    if (unplacedEdits(document) in document.files) {
      const text = `The example has changed since this link was made, so its edits are in ${unplacedEdits(document)}.`;
      notify("error", text, { topic: "project" });
    }
  } catch (error) {
    retract("link");
    notify("error", messageOf(error), { topic: "link" });
  }
}

/**
 * The project files that this browser wrote, each with whether its last results were the user's. A file cannot claim
 * to be one's own, and carries nothing that tells who made it.
 */
const EXPORTS = "brazier.exports";
const MAX_EXPORTS = 500;
const pastExports = (): [string, boolean][] => Object.entries(Object(readStored(EXPORTS)) as Record<string, boolean>);

function fingerprint(document: ProjectDocument): string {
  const { files, ...rest } = projectDocument.parse(document);
  return `#${hashFiles({ ...files, "": JSON.stringify(rest) })}`;
}

export async function exportProject(withResults = true): Promise<void> {
  const document = currentDocument(withResults);
  const hasOwn = withResults && ownResults(useProject.getState().document) !== undefined;
  const [data, { packArchive }] = await Promise.all([refreshDataFiles(), import("./archive.ts")]);
  const bytes = sum(data.map(({ blob }) => blob.size));
  if (bytes > LARGE_BYTES) notify("info", `Packing ${formatBytes(bytes)}…`, { topic: "progress" });
  const archive = await packArchive({ document, data }).finally(() => retract("progress"));
  offerFile(`${titleOf(document)}.brazier.zip`, archive);
  writeStored(EXPORTS, Object.fromEntries([...pastExports().slice(1 - MAX_EXPORTS), [fingerprint(document), hasOwn]]));
}

export async function importProject(file: File): Promise<void> {
  if (file.size > LARGE_BYTES) {
    notify("info", `Importing ${file.name} (${formatBytes(file.size)}). Keep this tab open…`, { topic: "progress" });
  }
  await openArchive(file).finally(() => retract("progress"));
}

async function openArchive(file: File): Promise<void> {
  const { unpackArchive } = await import("./archive.ts");
  const { document, data } = await unpackArchive(file);
  checkDataFiles(data, languageOf(document));
  const hasOwn = new Map(pastExports()).get(fingerprint(document));
  if (hasOwn === undefined) openShared(document);
  else openDraft({ ...document, results: document.results.slice(0, hasOwn ? -1 : undefined) }, "own");
  keepProject();
  const project = useProject.getState();
  if (hasOwn) keepResults(project, { results: document.results.at(-1), pictures: [] });
  showResults(document.results);
  await restoreDataFiles(project.id, data);
}
