import { check } from "../../core/errors.ts";
import { type Description, type Makers, makeStage } from "./parts.ts";

/** Puts the special tokens around the ids of one text. */
export type PostProcessor = (ids: number[]) => number[];

const unchanged: PostProcessor = (ids) => ids;

const enclose =
  ({ cls, sep }: Record<"cls" | "sep", [text: string, id: number]>): PostProcessor =>
  (ids) => [cls[1], ...ids, sep[1]];

interface Template {
  readonly single: readonly { SpecialToken?: { id: string } }[];
  readonly special_tokens: Readonly<Record<string, { ids: number[] }>>;
}

function template({ single, special_tokens }: Template): PostProcessor {
  const parts = single.map(({ SpecialToken: token }) => {
    check(!token || Object.hasOwn(special_tokens, token.id), `its template has no ids for "${token?.id}"`);
    return token && special_tokens[token.id].ids;
  });
  return (ids) => parts.flatMap((part) => part ?? ids);
}

const POST_PROCESSORS: Makers<PostProcessor> = {
  BertProcessing: enclose,
  RobertaProcessing: enclose,
  TemplateProcessing: template,
  // It changes only offsets.
  ByteLevel: () => unchanged,
  Sequence: ({ processors }: { processors: Description[] }) => {
    const stages = processors.map(makePostProcessor);
    return (ids) => stages.reduce((result, stage) => stage(result), ids);
  },
};

export const makePostProcessor = (description?: Description | null): PostProcessor =>
  description ? makeStage("post_processor", POST_PROCESSORS, description) : unchanged;
