/** A link's fragment is `v<format>.<length>.<payload>`: JSON, in zlib's format, in base64url. */
import { checkVersion, FORMAT_VERSION, parseDocument, type ProjectDocument } from "./document.ts";

/** Longer links break in mail and chat programs, so the app offers a file instead. */
export const MAX_LINK_LENGTH = 64_000;
const MAX_UNPACKED_BYTES = 8 * 2 ** 20;

const DAMAGED = "This link is damaged: some of its characters were changed on the way. Ask for a new one.";
const OVERSIZED = "This link unpacks to more than 8 MiB, the limit for a link. Ask for a project file.";

export const isLink = (fragment: string): boolean => /^#?v\d/.test(fragment);

/** Gives null where the project is too large for a link. */
export async function encodeLink(document: ProjectDocument): Promise<string | null> {
  const json = new Blob([JSON.stringify(document)]);
  if (json.size > MAX_UNPACKED_BYTES) return null;
  const packed = await new Response(json.stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  if (packed.byteLength > MAX_LINK_LENGTH * 0.75) return null;
  const binary = Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join("");
  const payload = btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return `#v${FORMAT_VERSION}.${payload.length}.${payload}`;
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

export async function decodeLink(fragment: string): Promise<ProjectDocument> {
  const [, version, length, rest = ""] = /^#?v(\d+)(?:\.(\d+)\.(.*))?/s.exec(fragment) ?? [];
  checkVersion(Number(version ?? 0), "link");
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
  return parseDocument(value, "link");
}
