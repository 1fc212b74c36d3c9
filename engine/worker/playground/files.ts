/** Every reader takes the name of one of the project's files, or a URL, which the app fetches for the script. */
import { decodeText } from "../../core/decode-text.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { arange, load, save, Tensor, tensor } from "../../index.ts";
import { LIMITS } from "../../protocol/index.ts";
import type { RangedFile } from "../../protocol/ranged-file.ts";
import { request, track } from "../channel.ts";
import { session } from "../session.ts";

/** The names of the files that were dropped into the project or saved by a script. */
export const listFiles = (): string[] => session.files.toSorted();

export async function readBytes(source: string): Promise<Uint8Array<ArrayBuffer>> {
  check(typeof source === "string", "A file is named by a string: its name in the project, or a URL");
  check(source.length <= 4096, "A URL may have at most 4,096 characters");
  const remote = source.includes("://");
  return new Uint8Array(await request(remote ? { type: "fetch", url: source } : { type: "read", name: source }));
}

/** For `from_pretrained`, whose files may be too large to read whole. */
export async function openFile(source: string): Promise<RangedFile> {
  const [size] = new Float64Array(await request({ type: "size", source }));
  const read = async (start: number, length: number): Promise<Uint8Array<ArrayBuffer>> => {
    check(
      length <= LIMITS.fileBytes,
      `${source} must be read whole, and is past 1 GiB. Use its safetensors or GGUF form`,
    );
    return new Uint8Array(await request({ type: "range", source, start, length }));
  };
  return { size, read };
}

/** Downloads through the app: GET only, with no credentials, from a public model host or one that the user allows. */
export async function fetch(url: string | URL): Promise<Response> {
  check(String(url).includes("://"), `fetch() needs a whole URL, and got "${url}". Use readBytes() for a file`);
  return new Response(await readBytes(String(url)));
}

/** Finds the encoding (UTF-8 or UTF-16) and makes every line end a "\n". */
export async function readText(source: string, options: { encoding?: string } = {}): Promise<string> {
  return decodeText(await readBytes(source), source, options.encoding);
}

/** Reads what `torch.load` reads, onto the run's device: safetensors, PyTorch's files, `.npy` and `.npz`. */
export async function readTensors<T = Record<string, Tensor>>(source: string): Promise<T> {
  return load(await readBytes(source), { map_location: session.device }) as T;
}

/** Gives float32 [3, H, W] from 0 to 1, resized if `size` gives [H, W]. */
export async function readImage(source: string, options: { size?: readonly [number, number] } = {}): Promise<Tensor> {
  const bitmap = await createImageBitmap(new Blob([await readBytes(source)])).catch(() => {
    throw new ArgumentError(`This browser cannot decode ${source} as an image. PNG, JPEG, WebP and GIF work.`);
  });
  const [height, width] = options.size ?? [bitmap.height, bitmap.width];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  check(context, `A ${height}×${width} image is too large for this browser. Pass a smaller { size }`);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  const area = height * width;
  const planes = new Float32Array(3 * area).map(
    (_, index) => data[4 * (index % area) + Math.floor(index / area)] / 255,
  );
  return tensor(planes).view([3, height, width]);
}

/** Gives the mono waveform as float32 [samples], resampled to `sampleRate` (16,000 unless given). */
export async function readAudio(source: string, { sampleRate = 16_000 } = {}): Promise<Tensor> {
  check(sampleRate >= 8000 && sampleRate <= 96_000, `sampleRate must be from 8,000 to 96,000, and is ${sampleRate}`);
  return tensor(new Float32Array(await request({ type: "decode-audio", bytes: await readBytes(source), sampleRate })));
}

async function encode(
  name: string,
  content: string | ArrayBuffer | ArrayBufferView | object,
): Promise<Uint8Array<ArrayBuffer>> {
  check(!(content instanceof Promise), "saveFile() got a promise: an await is missing");
  check(content !== undefined && content !== null, "saveFile(name, content) got no content");
  if (typeof content === "string") return new TextEncoder().encode(content) as Uint8Array<ArrayBuffer>;
  if (content instanceof ArrayBuffer) return new Uint8Array(content);
  if (ArrayBuffer.isView(content))
    return new Uint8Array(content.buffer, content.byteOffset, content.byteLength).slice();
  check(
    !/\.(json|txt|csv)$/i.test(name),
    `saveFile() writes objects as safetensors or .pt files. For ${name}, pass text, such as JSON.stringify(value)`,
  );
  if (/\.pth?$/i.test(name)) return save(content, { format: "pt" });
  return new Uint8Array(await save(content instanceof Tensor ? { tensor: content } : content));
}

/**
 * Keeps text, bytes, or a state dict or checkpoint in the project: as PyTorch's own file if the name ends in .pt or .pth,
 * and else as safetensors. It outlasts the run, and the Files panel offers it for download.
 */
export function saveFile(name: string, content: string | ArrayBuffer | ArrayBufferView | object): Promise<void> {
  const saved = encode(String(name), content).then(async (bytes) => {
    check(bytes.length <= LIMITS.fileBytes, `${name} is larger than the limit of 1 GiB for one file`);
    await request({ type: "save", name: String(name), bytes });
    if (!session.files.includes(name)) session.files.push(name);
  });
  track(saved.catch(() => undefined));
  return saved.then();
}

/** Shakespeare's 154 sonnets, about 95,000 characters. They come with the app, so they work offline. */
export async function sonnets(): Promise<string> {
  return new TextDecoder().decode(await request({ type: "sonnets" }));
}

/**
 * 7,000 of MNIST's handwritten digits, offline: `images` is uint8 [7000, 28, 28], and `labels` count 0 to 9 in turn.
 * © Yann LeCun and Corinna Cortes, CC BY-SA 3.0.
 */
export async function mnist(): Promise<{ images: Tensor; labels: Tensor }> {
  const images = tensor(new Uint8Array(await request({ type: "mnist" }))).view(-1, 28, 28);
  return { images, labels: arange(images.size(0)).remainder(10) };
}
