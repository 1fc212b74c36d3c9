/** The tokens that tell Whisper what to do: the language, the task, and whether to write timestamps. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { check_setting } from "./config.ts";
import type { GenerationConfig } from "./generation-config.ts";
import { languageCode } from "./whisper-languages.ts";

/** From a generation_config.json. */
interface Markers {
  readonly lang_to_id?: Readonly<Record<string, number>>;
  readonly task_to_id?: Readonly<Record<string, number>>;
  readonly no_timestamps_token_id?: number;
  readonly forced_decoder_ids?: readonly (readonly [place: number, token: number | null])[] | null;
}

async function likeliest(logits: Tensor, candidates: readonly number[]): Promise<number[]> {
  const rows = (await logits.tolist()) as number[][];
  return rows.map((row) => candidates.reduce((best, token) => (row[token] > row[best] ? token : best)));
}

function languageTokens(
  ids: Readonly<Record<string, number>>,
  language: string | readonly string[],
  batch: number,
): number[] {
  const languages = Array.isArray(language) ? (language as string[]) : Array<string>(batch).fill(String(language));
  check(languages.length === batch, `generate: there are ${languages.length} languages for ${batch} recordings`);
  const known = Object.keys(ids).map(languageCode);
  return languages.map(languageCode).map((code) => {
    check_setting("language", code, known);
    return ids[`<|${code}|>`];
  });
}

/** What follows the start token, for each recording. `firstLogits` gives the logits after the start token alone. */
export async function whisperPrompts(
  { lang_to_id, task_to_id = {}, no_timestamps_token_id: plain, forced_decoder_ids }: Markers,
  { language, task, return_timestamps }: GenerationConfig,
  batch: number,
  firstLogits: () => Tensor,
): Promise<number[][]> {
  const isAsked = language !== null || task !== null;
  check(
    !isAsked || lang_to_id,
    "generate: language and task need the generation_config.json of a multilingual Whisper",
  );
  const tokens = isAsked ? [null] : (forced_decoder_ids ?? []).map(([, token]) => token);
  if (isAsked) {
    check_setting("task", task ?? "transcribe", Object.keys(task_to_id));
    tokens.push(task_to_id[task ?? "transcribe"]);
  }
  const [first = null, ...rest] = tokens;
  if (plain !== undefined && tokens.at(-1) !== plain) rest.push(plain);
  if (return_timestamps && rest.at(-1) === plain) rest.pop();
  let languages: number[] = [];
  if (lang_to_id && language !== null) languages = languageTokens(lang_to_id, language, batch);
  else if (lang_to_id && first === null) languages = await likeliest(firstLogits(), Object.values(lang_to_id));
  return Array.from({ length: batch }, (_, row) =>
    [languages[row] ?? first, ...rest].filter((token) => token !== null),
  );
}
