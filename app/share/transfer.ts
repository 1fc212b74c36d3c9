/** Moves projects in and out of the app, as links and as files. */
import { engineVersion } from "virtual:brazier/engine";
import { decodeText, LIMITS } from "../../engine/protocol/index.ts";
import { thin } from "../analysis/series.ts";
import { readDataFile, saveDataFile, useDataFiles } from "../store/data-files.ts";
import { notify, notifyFailure } from "../store/notices.ts";
import { addSourceFile, keepProject, openDraft, useProject } from "../store/project.ts";
import { useRace } from "../store/race.ts";
import { ownResults } from "../store/results.ts";
import { useRun } from "../store/run.ts";
import { select, useSelection } from "../store/selection.ts";
import { showPanel } from "../store/view.ts";
import { formatBytes } from "../ui/format.ts";
import { offerFile } from "../ui/offer-file.ts";
import { ENTRY, MAX_RESULTS, type ProjectDocument, type Results, titleOf } from "./document.ts";
import { decodeLink, isLink } from "./link.ts";

const SHARED_POINTS = 300;
const round = (value: number): number => Number(value.toPrecision(5));

function compact(results: Results): Results {
  const charts = results.charts.map((chart) => ({
    ...chart,
    series: chart.series.map((series) => {
      const { name, x, y } = thin(series, SHARED_POINTS);
      return { name, x, y: y.map((value) => value && round(value)) };
    }),
  }));
  return { ...results, charts };
}

/** The open project with its selection and, if wanted, everyone's results. */
export function currentDocument(withResults: boolean): ProjectDocument {
  const { document } = useProject.getState();
  const own = ownResults(useRun.getState(), useRace.getState(), document.edits);
  const results = [...document.results.slice(0, MAX_RESULTS - 1), ...(own ? [compact(own)] : [])];
  const { selection } = useSelection.getState();
  return { ...document, engine: engineVersion, selection, results: withResults ? results : [] };
}

function openShared(document: ProjectDocument): void {
  openDraft(document, "shared");
  select(document.selection);
  if (document.results.length === 0) return;
  showPanel(document.results.some((results) => results.charts.length > 0) ? "charts" : "benchmarks");
}

/** Opens the link in the address bar, if there is one. Its code does not run. */
export async function openLink(): Promise<void> {
  if (!isLink(location.hash)) return;
  await decodeLink(location.hash).then(openShared, notifyFailure);
}

export async function exportProject(withResults = true): Promise<void> {
  const { packArchive } = await import("./archive.ts");
  const document = currentDocument(withResults);
  const data = new Map<string, Uint8Array<ArrayBuffer>>();
  for (const { name } of useDataFiles.getState().files) {
    data.set(name, new Uint8Array(await (await readDataFile(name)).arrayBuffer()));
  }
  offerFile(`${titleOf(document)}.brazier.zip`, new Blob([packArchive({ document, data })]));
}

async function bytesOf(file: File): Promise<Uint8Array> {
  if (file.size <= LIMITS.fileBytes) return new Uint8Array(await file.arrayBuffer());
  throw new Error(`${file.name} is larger than the limit of ${formatBytes(LIMITS.fileBytes)} for one file.`);
}

export async function importProject(file: File): Promise<void> {
  const { unpackArchive } = await import("./archive.ts");
  const { document, data } = unpackArchive(await bytesOf(file));
  openShared(document);
  keepProject();
  for (const [name, bytes] of data) await saveDataFile(name, new Blob([bytes]), "user");
}

/** An import names the file, so its name is made plain: "my modèle.ts" becomes "my-modele.ts". */
async function receiveSource(file: File): Promise<void> {
  const stem = file.name
    .slice(0, -3)
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .replace(/[^\w.-]+/g, "-");
  const wanted = `${stem.replace(/^\W+|-+$/g, "").slice(0, 60) || "module"}.ts`;
  const bytes = await bytesOf(file);
  let text: string;
  try {
    text = decodeText(bytes, file.name);
  } catch (cause) {
    throw new Error(`${file.name} is neither UTF-8 nor UTF-16 text. Save it as UTF-8, and add it again.`, { cause });
  }
  const name = addSourceFile(wanted, text);
  showPanel("editor");
  if (name !== file.name) notify("info", `Added ${file.name} as ${name}. Run starts at ${ENTRY}, which can import it.`);
}

/** Takes what the user dropped or picked: a project, source files or data. */
export async function receiveFiles(files: readonly File[]): Promise<void> {
  for (const file of files) {
    try {
      if (/\.brazier( ?\(\d+\))?\.zip$/.test(file.name)) await importProject(file);
      else if (/\.ts$/i.test(file.name)) await receiveSource(file);
      else {
        await saveDataFile(file.name, file, "user");
        notify("info", `Added ${file.name} to the project.`);
      }
    } catch (error) {
      // The browser hands over a folder as a file that cannot be read.
      const unreadable = error instanceof DOMException && /^Not(Found|Readable)Error$/.test(error.name);
      notifyFailure(unreadable ? `${file.name} could not be read. If it is a folder, drop the files in it.` : error);
    }
  }
}
