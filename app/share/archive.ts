/** A project file is a zip of `brazier.json` (the document, less its files), `src/` and `data/`. */
import { strToU8, unzipSync, type Zippable, zipSync } from "fflate";
import { decodeText, LIMITS } from "../../engine/protocol/index.ts";
import { formatBytes } from "../ui/format.ts";
import { parseDocument, type ProjectDocument } from "./document.ts";

const MANIFEST = "brazier.json";
type Bytes = Uint8Array<ArrayBuffer>;

export interface Archive {
  readonly document: ProjectDocument;
  readonly data: ReadonlyMap<string, Bytes>;
}

export function packArchive({ document: { files, ...manifest }, data }: Archive): Bytes {
  const entries: Zippable = { [MANIFEST]: strToU8(JSON.stringify(manifest)) };
  for (const [name, text] of Object.entries(files)) entries[`src/${name}`] = strToU8(text);
  // Weights hardly compress, and trying would hold up the page.
  for (const [name, bytes] of data) entries[`data/${name}`] = [bytes, { level: 0 }];
  return zipSync(entries) as Bytes;
}

export function unpackArchive(bytes: Uint8Array): Archive {
  let total = 0;
  let entries: Record<string, Uint8Array>;
  let manifest: object;
  let root: string;
  try {
    entries = unzipSync(bytes, { filter: (file) => (total += file.originalSize) <= LIMITS.fileBytes });
    // A project that was unzipped and zipped again lies in a folder.
    const path = MANIFEST in entries ? MANIFEST : Object.keys(entries).find((name) => name.endsWith(`/${MANIFEST}`));
    root = path?.slice(0, -MANIFEST.length) ?? "";
    manifest = JSON.parse(decodeText(entries[root + MANIFEST], MANIFEST)) as object;
  } catch (error) {
    throw new Error(`This is not a Brazier project: expected a whole zip file that holds ${MANIFEST}.`, {
      cause: error,
    });
  }
  if (total > LIMITS.fileBytes) throw new Error(`This project unpacks to more than ${formatBytes(LIMITS.fileBytes)}.`);
  const under = (folder: string): [string, Bytes][] =>
    Object.entries(entries)
      .filter(([path]) => path.startsWith(root + folder) && !/\/(\.DS_Store|Thumbs\.db)?$/.test(path))
      .map(([path, content]) => [path.slice(root.length + folder.length), content as Bytes]);
  const files = Object.fromEntries(under("src/").map(([name, content]) => [name, decodeText(content, name)]));
  return { document: parseDocument({ ...manifest, files }, "project file"), data: new Map(under("data/")) };
}
