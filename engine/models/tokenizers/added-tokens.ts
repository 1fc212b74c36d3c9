/** The tokens that are found in a text before the model sees it. */
import { isSpace, type Piece, slice, WORD } from "./parts.ts";
import type { Token } from "./vocabulary.ts";

export interface AddedToken {
  readonly content: string;
  /** It counts only between characters that are no part of a word. */
  readonly single_word?: boolean;
  /** It takes the spaces on that side with it. */
  readonly lstrip?: boolean;
  readonly rstrip?: boolean;
  /** It is sought in the normalized text. Unless stated, a token is that is not special. */
  readonly normalized?: boolean;
  readonly special?: boolean;
}

export type NumberedToken = AddedToken & { readonly id: number };

interface TrieNode {
  readonly next: Map<string, TrieNode>;
  token?: NumberedToken;
}

const ENDS_IN_WORD = new RegExp(`[${WORD}\\p{Join_Control}]$`, "u");
const STARTS_IN_WORD = new RegExp(`^[${WORD}\\p{Join_Control}]`, "u");

export class TokenFinder {
  readonly #root: TrieNode = { next: new Map() };
  readonly #skipsSpecial: boolean;

  constructor(skipsSpecial: boolean) {
    this.#skipsSpecial = skipsSpecial;
  }

  /** Of two tokens with one spelling, the first is found. */
  add(spelling: string, token: NumberedToken): void {
    let node = this.#root;
    for (const unit of spelling.split("")) {
      const next = node.next.get(unit) ?? { next: new Map() };
      node.next.set(unit, next);
      node = next;
    }
    node.token ??= token;
  }

  #longestAt(text: string, start: number): [NumberedToken, end: number] | undefined {
    let found: [NumberedToken, number] | undefined;
    let node = this.#root.next.get(text[start]);
    for (let end = start + 1; node; node = node.next.get(text[end++])) if (node.token) found = [node.token, end];
    return found;
  }

  /** The tokens in a piece, and the pieces between them. */
  split(piece: Piece): (Piece | Token)[] {
    const { text } = piece;
    const parts: (Piece | Token)[] = [];
    let taken = 0;
    for (let position = 0; position < text.length && this.#root.next.size > 0;) {
      const found = this.#longestAt(text, position);
      let [start, end] = [position, found?.[1] ?? position + 1];
      position = end;
      const token = found?.[0];
      if (!token || (token.special && this.#skipsSpecial)) continue;
      const [before, after] = [text.slice(Math.max(0, start - 2), start), text.slice(end, end + 2)];
      if (token.single_word && (ENDS_IN_WORD.test(before) || STARTS_IN_WORD.test(after))) continue;
      if (token.lstrip) start = Math.max(start, taken);
      while (token.lstrip && start > taken && isSpace(text[start - 1])) start--;
      while (token.rstrip && isSpace(text[end])) end++;
      if (start > taken) parts.push(slice(piece, taken, start));
      if (end > start) parts.push({ id: token.id, text: text.slice(start, end) });
      taken = end;
    }
    if (taken < text.length) parts.push(slice(piece, taken));
    return parts;
  }
}
