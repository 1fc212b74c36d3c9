/** SentencePiece's compiled rules of normalization: a double-array trie over UTF-8, and the strings that it leads to. */
import { check } from "../../core/errors.ts";
import { utf8Of } from "./parts.ts";

/** Segmenting a long text at once takes quadratic time in some engines. */
const CHUNK = 256;
/** A longer cluster is looked up one character at a time. */
const MAX_CLUSTER_BYTES = 5;

function* graphemesOf(text: string, segmenter: Intl.Segmenter): Generator<string> {
  for (let start = 0, length = CHUNK; start < text.length;) {
    const clusters = Array.from(segmenter.segment(text.slice(start, start + length)), ({ segment }) => segment);
    // The chunk may end inside a cluster, or inside the character that would continue one.
    if (start + length < text.length) clusters.splice(-2);
    length = clusters.length > 0 ? CHUNK : 2 * length;
    for (const cluster of clusters) {
      start += cluster.length;
      yield cluster;
    }
  }
}

export function readCharacterMap(base64: string): (text: string) => string {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  if (bytes.length === 0) return (text) => text;
  const trieBytes = bytes.length >= 4 ? new DataView(bytes.buffer).getUint32(0, true) : Infinity;
  check(4 + trieBytes <= bytes.length, "its precompiled_charsmap is cut off");
  const units = new Uint32Array(bytes.buffer, 4, trieBytes >>> 2);
  const strings = bytes.subarray(4 + trieBytes);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const offsetOf = (unit: number): number => (unit >>> 10) << ((unit & 0x200) >>> 6);

  /** The replacement of the shortest rule that `key` starts with. */
  function lookUp(key: Uint8Array): string | undefined {
    let node = offsetOf(units[0]);
    for (const byte of key) {
      const unit = units[(node ^= byte)];
      if (byte === 0 || (unit & 0x800000ff) !== byte) break;
      node ^= offsetOf(unit);
      if (!(unit & 0x100)) continue;
      const start = units[node] & 0x7fffffff;
      return decoder.decode(strings.subarray(start, strings.indexOf(0, start)));
    }
    return undefined;
  }

  const characters = new Map<string, string>();
  function mapCharacter(character: string): string {
    let mapped = characters.get(character);
    if (mapped === undefined) characters.set(character, (mapped = lookUp(utf8Of(character)) ?? character));
    return mapped;
  }
  function mapCluster(cluster: string): string {
    const key = cluster.length > 1 ? utf8Of(cluster) : null;
    const whole = key && key.length <= MAX_CLUSTER_BYTES ? lookUp(key) : undefined;
    return whole ?? Array.from(cluster, mapCharacter).join("");
  }

  const segmenter = new Intl.Segmenter();
  return (text) =>
    // Below U+0300, only CR LF is a cluster of several characters.
    /\r|[\u0300-\uffff]/.test(text)
      ? Array.from(graphemesOf(text, segmenter), mapCluster).join("")
      : Array.from(text, mapCharacter).join("");
}
