import { decodeText, showBytes, startsWith } from "./bytes.ts";

const SIGNATURES: readonly (readonly [prefix: string, what: string])[] = [
  ["\x1f\x8b", "gzip-compressed. Decompress it first"],
  ["GGUF", "a GGUF model. Load it with from_pretrained(source, { gguf_file }) of brazier/models"],
  ["\x89HDF", "an HDF5 file, as Keras saves. Use the model's PyTorch or .safetensors file"],
  ["\x89PNG", "a PNG image"],
  ["\xff\xd8\xff", "a JPEG image"],
  ["%PDF", "a PDF document"],
];

/** Says what a file is that is in none of the supported formats, as the end of "the file is ...". */
export function describeForeign(bytes: Uint8Array): string {
  if (bytes.length === 0) return "empty";
  const signature = SIGNATURES.find(([prefix]) => startsWith(bytes, prefix));
  if (signature) return signature[1];
  const head = decodeText(bytes.subarray(0, 2048)).trimStart();
  if (head.startsWith("version https://git-lfs")) {
    const size = /^size (\d+)/m.exec(head)?.[1];
    return `a Git LFS pointer${size ? ` to ${showBytes(Number(size))}` : ""}, not the data. Run "git lfs pull", or download the file itself`;
  }
  if (/^<(!doctype|html|head|body|\?xml|!--)/i.test(head)) {
    const title = /<(?:title|message)>([^<]{1,120})</i.exec(head)?.[1].trim();
    return `an HTML or XML page${title ? ` ("${title}")` : ""}. The address may be wrong, need a login, or lead to a page about the file`;
  }
  if (/^\{\s*"/.test(head) && head.includes('"weight_map"'))
    return "the index of a sharded checkpoint. Load each of the shards that it names";
  if (!/[^\P{Cc}\t\r\n]|\ufffd(?!$)/u.test(head) && head)
    return `text that starts ${JSON.stringify(head.slice(0, 60))}`;
  if (bytes[0] === 0x08 && bytes[2] === 0x12)
    return "probably an ONNX model. Use the model's PyTorch or .safetensors file";
  return "in none of the supported formats (.safetensors, torch.save, .npy and .npz)";
}
