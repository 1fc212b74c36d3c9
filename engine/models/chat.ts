/** Chat templates: the Jinja text with which a model's makers turn a conversation into a prompt. */
import { Template } from "@huggingface/jinja";
import { ArgumentError, check } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";

export interface ChatMessage {
  readonly role: string;
  readonly content?: unknown;
  readonly [more: string]: unknown;
}

/** One template, or several by name. */
export type ChatTemplate = string | Readonly<Record<string, string>>;

export interface ChatSettings {
  /** A template, or the name of one of the tokenizer's. */
  chat_template?: string | null;
  /** Ends with the start of the assistant's turn. */
  add_generation_prompt?: boolean;
  /** Leaves the last message open, for the model to go on with it. */
  continue_final_message?: boolean;
  tools?: readonly object[] | null;
  documents?: readonly object[] | null;
  /** Any other entry is a variable of the template, such as `enable_thinking`. */
  [variable: string]: unknown;
}

/** From a tokenizer_config.json, which may list several as { name, template }. */
export function templateIn(value: unknown): ChatTemplate | null {
  if (!Array.isArray(value)) return typeof value === "string" ? value : null;
  return Object.fromEntries(
    (value as { name: string; template: string }[]).map(({ name, template }) => [name, template]),
  );
}

function choose(own: ChatTemplate | null, { chat_template: given, tools }: ChatSettings): string {
  const named = typeof own === "string" ? { default: own } : (own ?? {});
  const name = given ?? (tools && Object.hasOwn(named, "tool_use") ? "tool_use" : "default");
  const template = Object.hasOwn(named, name) ? named[name] : given;
  check(
    typeof template === "string",
    "This tokenizer has no chat template. Use the model's Instruct variant, or pass { chat_template }",
  );
  return template;
}

export function renderChat(
  own: ChatTemplate | null,
  messages: readonly ChatMessage[],
  settings: ChatSettings,
  specialTokens: Readonly<Record<string, string>>,
): string {
  const { chat_template: _, continue_final_message: goesOn, add_generation_prompt = false, ...variables } = settings;
  check(
    Array.isArray(messages) && messages.length > 0 && messages.every((one) => isPlainObject(one) && "role" in one),
    'apply_chat_template takes a list of messages, such as [{ role: "user", content: "Hello" }]',
  );
  check(!goesOn || !add_generation_prompt, "continue_final_message and add_generation_prompt exclude each other");
  const template = choose(own, settings);
  let text: string;
  try {
    const context = { ...specialTokens, tools: null, documents: null, ...variables, messages, add_generation_prompt };
    text = new Template(template).render(context);
  } catch (cause) {
    throw new ArgumentError(`The chat template failed: ${(cause as Error).message}`, { cause });
  }
  if (!goesOn) return text;
  const last = String((messages.at(-1) as ChatMessage).content);
  const start = text.lastIndexOf(last.trim());
  check(start >= 0, "continue_final_message: the template does not write the last message as it is");
  // Spaces at its end stay, unless the template trims them.
  const kept = text.startsWith(last.trimStart(), start) ? last.trimStart() : last.trim();
  return text.slice(0, start + kept.length);
}
