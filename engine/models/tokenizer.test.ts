import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { AutoTokenizer, TextStreamer } from "./index.ts";
import { Pipeline } from "./tokenizers/pipeline.ts";

/** What scripts/record/tokenizer_cases.py recorded from `tokenizers` and transformers. */
const source = process.env.BRAZIER_TOKENIZER_CASES ?? new URL("testing/tokenizers.json.gz", import.meta.url);
const { models, texts, pipelines, streams, folders } = JSON.parse(gunzipSync(readFileSync(source)).toString());

const fileOf = ({ model: [name, options], ...stages }) => ({ ...stages, model: { ...models[name], ...options } });

function stream(tokenizer: AutoTokenizer, ids: number[]): string[] {
  const pieces: string[] = [];
  const streamer = new TextStreamer(tokenizer, { on_text: (piece) => pieces.push(piece) });
  for (const id of ids) streamer.put([[id]]);
  streamer.end();
  return pieces;
}

test.each(pipelines.map(({ stages, results }) => [JSON.stringify(stages).slice(0, 600), stages, results]))(
  "%s gives the Rust library's ids, tokens and text",
  (_, stages, results) => {
    const pipeline = new Pipeline(fileOf(stages));
    texts.forEach((text, index) => {
      // Null where the Rust library panics.
      if (!results[index]) return;
      const tokens = pipeline.tokenize(text);
      const ids = pipeline.addSpecialTokens([{ ids: tokens.map(({ id }) => id), type: 0 }]).flatMap((part) => part.ids);
      const own = [
        ids,
        tokens.map((token) => token.text),
        pipeline.decode(ids, false),
        pipeline.decode(ids.slice(1), true),
      ];
      expect(own, JSON.stringify(text)).toEqual(results[index]);
    });
  },
);

test("a stream gives the pieces of the Rust library's, and with spaces cleaned up it adds up to transformers' text", () => {
  for (const { stages, ids, steps, cleaned } of streams) {
    expect(stream(new AutoTokenizer(fileOf(stages)), ids)).toEqual(steps.filter(Boolean));
    const cleaning = new AutoTokenizer(fileOf(stages), { clean_up_tokenization_spaces: true });
    expect([stream(cleaning, ids).join(""), cleaning.decode(ids)]).toEqual([cleaned, cleaned]);
  }
});

test.each(folders)(
  "$files is read as transformers reads it",
  async ({ stages, files, text, ids, roles, decoded, cut }) => {
    const contents = Object.entries({ ...files, "tokenizer.json": fileOf(stages) });
    const tokenizer = await AutoTokenizer.from_pretrained(
      new Map(contents.map(([name, json]) => [name, JSON.stringify(json)])),
    );
    expect(Object.fromEntries(Object.keys(roles).map((name) => [name, tokenizer[name]]))).toEqual(roles);
    expect([tokenizer.encode(text), tokenizer.decode(ids, { skip_special_tokens: true })]).toEqual([ids, decoded]);
    expect(await tokenizer(text, { truncation: true, max_length: 5 }).input_ids.tolist()).toEqual([cut]);
  },
);

test("the oldest files name no type of model, and spell each merge as one string", () => {
  const merges = models.marked.merges.filter((pair) => !pair.join("").includes(" "));
  for (const model of [{ ...models.marked, merges }, models.pieces, models.words, models.unigram]) {
    const old = { ...model, type: undefined, ...(model.merges && { merges: merges.map((pair) => pair.join(" ")) }) };
    expect(new AutoTokenizer({ model: old }).encode("lowest")).toEqual(new AutoTokenizer({ model }).encode("lowest"));
  }
});

test("a long text is normalized as its parts are, wherever a cluster falls", () => {
  const { stages } = pipelines.find(({ stages }) => stages.normalizer?.type === "Precompiled");
  const tokenizer = new AutoTokenizer(fileOf(stages));
  expect(tokenizer.tokenize("e\u0301🧀x".repeat(500))).toEqual(["é🧀x".repeat(500)]);
});

test.each([
  [{}, "it has no model"],
  [{ model: { type: "Morfessor" } }, 'its model has the type "Morfessor"'],
  [{ model: models.words, normalizer: { type: "Stemmer" } }, 'its normalizer has the type "Stemmer"'],
  [{ model: { vocab: { b: "1" } } }, 'the id of "b" is "1", not a whole number'],
  [{ model: { vocab: [["b", "-1"]] } }, 'the score of "b" is not a number'],
  [{ model: { vocab: { a: 0 }, merges: ["a a"] } }, 'a merge needs the token "aa"'],
  [{ model: { vocab: { a: 0 }, unk_token: "?" } }, 'does not know "b"'],
])("a faulty file is refused (%#)", (file, message) => {
  expect(() => new AutoTokenizer(file).encode("b")).toThrow(message);
});
