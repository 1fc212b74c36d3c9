/**
 * A link's fragment is `v<form>.<length>.<payload>`: JSON, in zlib's format, in base64url. Form 1 holds the document,
 * and form 2 its short form.
 */
import { checkVersion, parseDocument, type ProjectDocument } from "./document.ts";
import { type Files, lengthen, shorten, shortForm } from "./short-form.ts";

export const LINK_FORMS = 2;
/** The characters in one message. */
export const CHAT_LIMITS = [
  [2000, "Discord"],
  [4096, "most chat apps"],
] as const;

/** Longer links break in mail and chat programs, so the app offers a file instead. */
export const MAX_LINK_LENGTH = 64_000;
const MAX_UNPACKED_BYTES = 8 * 2 ** 20;

const DAMAGED = "This link is damaged: some of its characters were changed on the way. Ask for a new one.";
const OVERSIZED = "This link unpacks to more than 8 MiB, the limit for a link. Ask for a project file.";

export const isLink = (fragment: string): boolean => /^#?v\d/.test(fragment);

/** Gives null where the project is too large for a link. With the files of its example, it gives the short form. */
export async function encodeLink(document: ProjectDocument, example?: Files): Promise<string | null> {
  const json = new Blob([JSON.stringify(example ? shorten(document, example) : document)]);
  if (json.size > MAX_UNPACKED_BYTES) return null;
  const packed = await new Response(json.stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  if (packed.byteLength > MAX_LINK_LENGTH * 0.75) return null;
  const binary = Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join("");
  const payload = btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return `#v${example ? 2 : 1}.${payload.length}.${payload}`;
}

/** Feeds small slices, so that it gives up soon after the limit. */
async function unpack(payload: string): Promise<unknown> {
  const binary = atob(payload.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
  let offset = 0;
  const slices = new ReadableStream<BufferSource>({
    pull: (controller) =>
      offset < bytes.length ? controller.enqueue(bytes.subarray(offset, (offset += 1024))) : controller.close(),
  });
  const reader = slices.pipeThrough(new DecompressionStream("deflate")).getReader();
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  for (let size = 0; ;) {
    const { value } = await reader.read();
    if (!value) return JSON.parse(await new Blob(chunks).text());
    chunks.push(value);
    if ((size += value.length) > MAX_UNPACKED_BYTES) {
      await reader.cancel();
      throw new RangeError(OVERSIZED);
    }
  }
}

export async function decodeLink(
  fragment: string,
  findExample?: (name: string) => Promise<Files | undefined>,
): Promise<ProjectDocument> {
  const [, version, length, rest = ""] = /^#?v(\d+)(?:\.(\d+)\.(.*))?/s.exec(fragment) ?? [];
  checkVersion(Number(version ?? 0), "link", LINK_FORMS);
  // Mail programs break and quote long lines, and chats escape `_`. The stated length drops what stuck to the end.
  const payload = rest
    .replace(/%([\da-f]{2})/gi, (_, code: string) => String.fromCharCode(parseInt(code, 16)))
    .replace(/[\s>\\]/g, "")
    .slice(0, Number(length));
  if (length === undefined || payload.length < Number(length)) {
    throw new Error("This link is cut off: its end is missing. Copy all of it, or ask for a project file.");
  }
  const value = await unpack(payload).catch((error: unknown) => {
    throw error instanceof RangeError ? error : new Error(DAMAGED);
  });
  if (version !== "2") return parseDocument(value, "link");
  const short = shortForm.safeParse(value).data;
  if (!short) throw new Error(DAMAGED);
  const example = await findExample?.(short.example);
  if (!example) throw new Error("This link names an example that this release does not have. Ask for the long form.");
  return parseDocument(lengthen(short, example), "link");
}
