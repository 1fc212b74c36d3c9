import { check } from "../../core/errors.ts";
import { type Description, type Makers, makeStage } from "./parts.ts";

/** The ids of one text, or of a special token. `type` is 1 for what belongs to the second text of a pair. */
export interface Segment {
  readonly ids: readonly number[];
  readonly type: number;
}

/** Puts the special tokens around one text, or two. */
export type PostProcessor = (texts: Segment[]) => Segment[];

const unchanged: PostProcessor = (texts) => texts;

type Marks = Record<"cls" | "sep", [text: string, id: number]>;

const likeBert =
  ({ cls, sep }: Marks): PostProcessor =>
  (texts) => [{ ids: [cls[1]], type: 0 }, ...texts.flatMap((text) => [text, { ids: [sep[1]], type: text.type }])];

const likeRoberta =
  ({ cls, sep }: Marks): PostProcessor =>
  (texts) =>
    texts.flatMap(({ ids }, index) => [[(index === 0 ? cls : sep)[1]], ids, [sep[1]]]).map((ids) => ({ ids, type: 0 }));

type Piece = Partial<Record<"SpecialToken" | "Sequence", { id: string; type_id?: number }>>;

interface Template {
  readonly single: readonly Piece[];
  readonly pair?: readonly Piece[];
  readonly special_tokens: Readonly<Record<string, { ids: number[] }>>;
}

function template({ single, pair, special_tokens }: Template): PostProcessor {
  for (const { SpecialToken: token } of single)
    check(!token || Object.hasOwn(special_tokens, token.id), `its template has no ids for "${token?.id}"`);
  return (texts) => {
    const pieces = texts.length === 2 ? pair : single;
    check(pieces, "This tokenizer has no template for a pair of texts");
    const [first, second] = texts.map(({ ids }) => ids);
    return pieces.map(({ SpecialToken: token, Sequence: text }) => ({
      ids: token ? special_tokens[token.id].ids : text?.id === "B" ? second : first,
      type: (token ?? text)?.type_id ?? 0,
    }));
  };
}

const POST_PROCESSORS: Makers<PostProcessor> = {
  BertProcessing: likeBert,
  RobertaProcessing: likeRoberta,
  TemplateProcessing: template,
  // It changes only offsets.
  ByteLevel: () => unchanged,
  Sequence: ({ processors }: { processors: Description[] }) => {
    const stages = processors.map(makePostProcessor);
    const joined = (texts: Segment[]): Segment[] => [{ ids: texts.flatMap(({ ids }) => ids), type: 0 }];
    // A stage takes what an earlier one has marked as one text.
    return (texts) =>
      stages.reduce((result, stage) => stage(stage === unchanged || result === texts ? result : joined(result)), texts);
  },
};

export const makePostProcessor = (description?: Description | null): PostProcessor =>
  description ? makeStage("post_processor", POST_PROCESSORS, description) : unchanged;
