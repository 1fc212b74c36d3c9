/** A project file is a zip of `brazier.json` (the document, less its files), `src/` and `data/`. */
import {
  BlobReader,
  BlobWriter,
  type FileEntry,
  TextReader,
  ZipReader,
  ZipWriter,
} from "@zip.js/zip.js/lib/zip-core-custom.js";
import { decodeText, LIMITS } from "../../engine/protocol/index.ts";
import { formatBytes } from "../ui/format.ts";
import { type DataFile, parseDocument, type ProjectDocument } from "./document.ts";

const MANIFEST = "brazier.json";
const OPTIONS = { useWebWorkers: false, checkCrc32: true };

export interface Archive {
  readonly document: ProjectDocument;
  readonly data: readonly DataFile[];
}

/** Files are streamed from blob to blob, so a project need not fit in memory. */
export async function packArchive({ document: { files, ...rest }, data }: Archive): Promise<Blob> {
  const zip = new ZipWriter(new BlobWriter(), OPTIONS);
  const authors = Object.fromEntries(data.map(({ name, author }) => [name, author]));
  await zip.add(MANIFEST, new TextReader(JSON.stringify({ ...rest, authors })));
  for (const [name, text] of Object.entries(files)) await zip.add(`src/${name}`, new TextReader(text));
  // Weights hardly compress, and trying would hold up the page.
  for (const { name, blob } of data) await zip.add(`data/${name}`, new BlobReader(blob), { level: 0 });
  return zip.close();
}

/** The zip's files by their paths from the manifest's folder, or undefined if it is no project. */
async function listProject(zip: Blob): Promise<Map<string, FileEntry> | undefined> {
  const all = await new ZipReader(new BlobReader(zip), OPTIONS).getEntries().catch(() => []);
  const files = all.flatMap((entry) => (entry.directory ? [] : [entry]));
  // A project that was unzipped and zipped again lies in a folder.
  const manifest =
    files.find(({ filename }) => filename === MANIFEST) ??
    files.find(({ filename }) => filename.endsWith(`/${MANIFEST}`));
  if (!manifest) return undefined;
  const root = manifest.filename.slice(0, -MANIFEST.length);
  const own = files.filter(({ filename }) => filename.startsWith(root) && !/\/(\.DS_Store|Thumbs\.db)$/.test(filename));
  return new Map(own.map((entry) => [entry.filename.slice(root.length), entry]));
}

export const isArchive = async (zip: Blob): Promise<boolean> => (await listProject(zip)) !== undefined;

async function extract(entry: FileEntry): Promise<Blob> {
  if (entry.uncompressedSize > LIMITS.streamedBytes) {
    throw new Error(`${entry.filename} is larger than the limit of ${formatBytes(LIMITS.streamedBytes)} for one file.`);
  }
  return entry.getData(new BlobWriter()).catch((cause: unknown) => {
    throw new Error(`This project file is damaged: ${entry.filename} is not as it was packed. Get a new copy.`, {
      cause,
    });
  });
}

const textOf = async (entry: FileEntry): Promise<string> =>
  decodeText(new Uint8Array(await (await extract(entry)).arrayBuffer()), entry.filename);

function parseManifest(text: string): { authors?: Record<string, unknown> } {
  try {
    return Object(JSON.parse(text)) as object;
  } catch (cause) {
    throw new Error(`This project file is damaged: its ${MANIFEST} is not JSON.`, { cause });
  }
}

export async function unpackArchive(zip: Blob): Promise<Archive> {
  const entries = await listProject(zip);
  if (!entries) throw new Error(`This is not a Brazier project: expected a whole zip file that holds ${MANIFEST}.`);
  // Exported data is not compressed, so an export of any size passes.
  if ([...entries.values()].reduce((total, entry) => total + entry.uncompressedSize, -zip.size) > LIMITS.fileBytes) {
    throw new Error(`This project unpacks to over ${formatBytes(LIMITS.fileBytes)} more than its own size.`);
  }
  const { authors, ...manifest } = parseManifest(await textOf(entries.get(MANIFEST) as FileEntry));
  const sources: [string, string][] = [];
  const data: DataFile[] = [];
  for (const [path, entry] of entries) {
    const name = path.slice(path.indexOf("/") + 1);
    if (path.startsWith("src/")) sources.push([name, await textOf(entry)]);
    if (!path.startsWith("data/")) continue;
    const author = authors?.[name];
    data.push({ name, blob: await extract(entry), author: author === "user" || author === "script" ? author : null });
  }
  return { document: parseDocument({ ...manifest, files: Object.fromEntries(sources) }, "project file"), data };
}
