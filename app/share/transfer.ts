/** Moves projects in and out of the app, as links and as files. */
import { engineVersion } from "virtual:brazier/engine";
import { decodeText, LIMITS } from "../../engine/protocol.ts";
import { thin } from "../analysis/series.ts";
import { readDataFile, saveDataFile, useDataFiles } from "../store/data-files.ts";
import { notify, notifyFailure } from "../store/notices.ts";
import { addSourceFile, keepProject, openDraft, useProject } from "../store/project.ts";
import { ownResults, useRun } from "../store/run.ts";
import { select, useSelection } from "../store/selection.ts";
import { showPanel } from "../store/view.ts";
import { formatBytes } from "../ui/format.ts";
import { offerFile } from "../ui/offer-file.ts";
import { MAX_RESULTS, type ProjectDocument, type Results, SOURCE_NAME } from "./document.ts";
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
  const own = ownResults(useRun.getState());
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
  offerFile(`${document.name}.brazier.zip`, new Blob([packArchive({ document, data })]));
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

/** Takes what the user dropped or picked: a project, source files or data. */
export async function receiveFiles(files: readonly File[]): Promise<void> {
  for (const file of files) {
    try {
      if (/\.brazier( ?\(\d+\))?\.zip$/.test(file.name)) await importProject(file);
      else if (SOURCE_NAME.test(file.name)) addSourceFile(file.name, decodeText(await bytesOf(file), file.name));
      else {
        await saveDataFile(file.name, file, "user");
        notify("info", `Added ${file.name} to the project.`);
      }
    } catch (error) {
      notifyFailure(error);
    }
  }
}
