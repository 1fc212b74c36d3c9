/** Whisper with timestamps. It hears one window at a time, and the next starts where the last whole segment ended. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import type { Call } from "./writing.ts";

export interface Segment {
  /** In seconds from the start of the recording. */
  readonly start: number;
  readonly end: number;
  /** With its timestamps. */
  readonly tokens: number[];
}

/** A timestamp counts the encoder's positions, each of two frames. */
const [FRAMES_IN_TICK, SECONDS_IN_TICK] = [2, 0.02];

export const windowOf = ({ model }: Pick<Call, "model">): number =>
  FRAMES_IN_TICK * Number(model.config.max_source_positions);

/** The segments of a window of `frames` that starts at `seek`, and how many frames they account for. */
function segmentsOf(tokens: number[], zero: number, seek: number, frames: number): [Segment[], number] {
  const isTime = tokens.map((token) => token >= zero);
  const timeAt = (ticks: number): number => (seek / FRAMES_IN_TICK + ticks) * SECONDS_IN_TICK;
  const cuts = [...tokens.keys()].filter((place) => isTime[place] && isTime[place - 1]);
  if (cuts.length === 0) {
    const last = (tokens.findLast((token) => token >= zero) ?? zero) - zero;
    return [[{ start: timeAt(0), end: timeAt(last || Math.floor(frames / FRAMES_IN_TICK)), tokens }], frames];
  }
  // A lone timestamp at the end says that nothing follows. Otherwise the last segment was cut off, and is heard again.
  const isWhole = isTime.at(-1) && !isTime.at(-2);
  const ends = isWhole ? [...cuts, tokens.length] : cuts;
  const segments = ends.map((end, index) => {
    const begin = ends[index - 1] ?? 0;
    const more = !isWhole && index === ends.length - 1 ? 1 : 0;
    return {
      start: timeAt(tokens[begin] - zero),
      end: timeAt(tokens[end - 1] - zero),
      tokens: tokens.slice(begin, end + more),
    };
  });
  const heard = isWhole ? frames : (tokens[cuts[cuts.length - 1] - 1] - zero) * FRAMES_IN_TICK;
  return [segments, heard || frames];
}

/** Writes the text of some windows. It is given the prompts that it gave for the first ones. */
export type Hear = (features: Tensor, prompts?: number[][]) => Promise<{ prompts: number[][]; texts: number[][] }>;

export async function transcribe(call: Call, features: Tensor, hear: Hear): Promise<Segment[][]> {
  const { settings, options, step } = call;
  const { no_timestamps_token_id: plain } = settings;
  check(plain !== null, "generate: timestamps and long recordings need the model's generation_config.json");
  check(settings.num_return_sequences === 1, "generate: with timestamps, num_return_sequences must be 1");
  const [window, [batch, , total]] = [windowOf(call), features.shape];
  const mask = total > window ? options.attention_mask : null;
  check(
    total <= window || batch === 1 || mask,
    "generate: several long recordings need an attention_mask of [recordings, frames] that marks their padding",
  );
  const lengths = mask ? await step(() => mask.sum(1)).tolist<number[]>() : Array<number>(batch).fill(total);
  const recordings = lengths.map((length, row) => ({
    row,
    length,
    seek: 0,
    segments: [] as Segment[],
    prompt: [] as number[],
  }));
  for (let isFirst = true; ; isFirst = false) {
    const open = recordings.filter(({ seek, length }) => seek < length);
    if (open.length === 0) return recordings.map(({ segments }) => segments);
    const frames = open.map(({ seek, length }) => Math.min(window, length - seek));
    const padded = ({ row, seek }: (typeof open)[number], index: number): Tensor =>
      torch.nn.functional.pad(features.get(row).narrow(1, seek, frames[index]), [0, window - frames[index]]);
    const windows = step(() => temporaries(() => torch.stack(open.map(padded))));
    const { prompts, texts } = await hear(windows, isFirst ? undefined : open.map(({ prompt }) => prompt));
    open.forEach((recording, index) => {
      const [segments, heard] = segmentsOf(texts[index], plain + 1, recording.seek, frames[index]);
      recording.segments.push(...segments);
      recording.seek += heard;
      recording.prompt = prompts[index];
    });
  }
}
