import { randomGguf } from "../../../engine/bench/random-gguf.ts";
import type { Contender, Peer, TextProblem } from "../../../engine/bench/workload.ts";
import { importPeer, PEER_FOLDER, type PeerSettings } from "./peer.ts";

interface Wllama {
  loadModel(files: Blob[], settings: object): Promise<void>;
  createCompletion(request: object): Promise<{ timings: { prompt_n: number; predicted_n: number } }>;
  setCompat(build: null): void;
  exit(): Promise<void>;
}

interface Library {
  readonly Wllama: new (paths: { default: string }, options: object) => Wllama;
  readonly version: string;
}

/** The start token, and the three bytes of the space that the tokenizer puts first. */
const ADDED_TOKENS = 4;

async function contender({ Wllama }: Library, problem: TextProblem, file: Blob, settings: object): Promise<Contender> {
  const quiet = { debug() {}, log() {}, warn() {}, error() {} };
  const model = new Wllama({ default: `${PEER_FOLDER}wllama.wasm` }, { logger: quiet });
  // Otherwise a browser that lacks a feature would fetch another build from a CDN.
  model.setCompat(null);
  await model.loadModel([file], { n_ctx: 1024, n_parallel: 1, ...settings });
  const letters = Array.from(
    { length: problem.prompt - ADDED_TOKENS },
    () => "abcdefgh"[Math.floor(8 * Math.random())],
  );
  const request = { prompt: letters.join(""), temperature: 0, ignore_eos: true, cache_prompt: false };
  return {
    async run() {
      const { timings } = await model.createCompletion({ ...request, max_tokens: problem.written });
      if (timings.prompt_n !== problem.prompt || timings.predicted_n !== problem.written)
        throw new Error(`it read ${timings.prompt_n} tokens, and wrote ${timings.predicted_n}`);
    },
    finish: async () => undefined,
    dispose: () => model.exit(),
  };
}

/** llama.cpp, with and without its flash attention. */
export async function loadWllama({ gpu, threads }: PeerSettings): Promise<Peer> {
  const library = await importPeer<Library>("wllama.js");
  const settings = { n_threads: threads, ...(!gpu && { n_gpu_layers: 0 }) };
  const name = `wllama ${library.version}`;
  return {
    writers(problem) {
      let file: Blob | undefined;
      const start = (flash_attn: boolean): Promise<Contender> =>
        contender(library, problem, (file ??= randomGguf(problem)), { ...settings, flash_attn });
      return { [name]: () => start(false), [`${name}, flash`]: () => start(true) };
    },
  };
}
