/** Finds places in a source by its brackets and names, in either language. */
import type { Site } from "../../engine/protocol/index.ts";
import type { Language } from "../share/document.ts";
import type { Files } from "./edits.ts";

const QUOTED = String.raw`"(?:\\[^]|[^"\\\n])*"|'(?:\\[^]|[^'\\\n])*'`;
const HIDDEN = {
  python: new RegExp(String.raw`#.*|"""[^]*?"""|'''[^]*?'''|${QUOTED}`, "g"),
  typescript: new RegExp(String.raw`//.*|/\*[^]*?\*/|\x60(?:\\[^]|[^\x60\\])*\x60|${QUOTED}`, "g"),
};

/** Of the same length and lines, with blanks for comments and for the inside of strings. */
export const mask = (source: string, language: Language): string =>
  source.replace(HIDDEN[language], (token) => {
    const blank = token.replace(/[^\n]/g, " ");
    return /^[#/]/.test(token) ? blank : `"${blank.slice(2)}"`;
  });

/** The place of the bracket that goes with the one at `at`, in either direction. */
export function partnerOf(code: string, at: number): number {
  const step = "([{".includes(code[at]) ? 1 : -1;
  for (let place = at, depth = 0; place >= 0 && place < code.length; place += step) {
    if ("([{".includes(code[place])) depth++;
    else if (")]}".includes(code[place])) depth--;
    if (depth === 0) return place;
  }
  return step > 0 ? code.length : 0;
}

export const offsetOf = (source: string, line: number): number =>
  source.split("\n", line - 1).reduce((offset, text) => offset + text.length + 1, 0);

/** The step that was found, by its lines. */
export interface Subject {
  readonly files: Files;
  readonly entry: string;
  readonly calls: readonly (Site & { readonly name: string })[];
  readonly backwards: readonly Site[];
}

export interface Assignment {
  readonly file: string;
  readonly target: string;
  /** Masked. */
  readonly value: string;
  readonly start: number;
  readonly end: number;
}

const calledIn = (code: string): string[] => [...code.matchAll(/([\w.]+)\(/g)].map(([, name]) => name);

/**
 * The statements that make the model of a call: those that give a name in `code` an object of its class, else those
 * that give any name one, else those that give a name that `code` calls whatever a function makes.
 */
export function makersOf(
  { file, name }: Subject["calls"][number],
  code: string,
  entry: string,
  assignments: readonly Assignment[],
): Assignment[] {
  const construction = String.raw`(?:\w+\.)*${name.replace(/\W/g, ".")}(?:\.from_\w+)?\(`;
  const isNear = (item: Assignment): boolean => item.file === file || item.file === entry;
  const called = calledIn(code);
  const isCalled = ({ target }: Assignment): boolean => called.includes(target);
  const isMentioned = ({ target }: Assignment): boolean => called.some((each) => each.startsWith(`${target}.`));
  const builds = assignments.filter(({ value }) => new RegExp(`^(?:await |new |\\()*${construction}`).test(value));
  const outer = builds.filter(({ target }) => !/^(self|this)\./.test(target));
  const isProduct = ({ target, value }: Assignment): boolean =>
    value.includes("(") &&
    !/=>|\blambda\b|\bfunction\b|compile\(|[lL]oss/.test(value) &&
    !value.startsWith(`${target}.`);
  const choices = [
    builds.filter((item) => isNear(item) && (isCalled(item) || isMentioned(item))),
    outer.filter((item) => item.file === entry),
    outer.filter(isNear),
    assignments.filter((item) => isNear(item) && isCalled(item) && isProduct(item)),
  ];
  return choices.find((found) => found.length > 0) ?? [];
}

/** `optimizer.step()`, and not a scheduler's or an environment's. */
export function optimizerSteps(code: string, assignments: readonly Assignment[]): RegExpExecArray[] {
  const isOptimizer = (name: string): boolean =>
    !/sched/i.test(name) &&
    (/(^|[._])opt|optim/i.test(name) ||
      assignments.some(({ target, value }) => target === name && /\boptim\.[A-Z]/.test(value)));
  return [...code.matchAll(/([\w.]+)\.step\(\)/g)].filter(([, name]) => isOptimizer(name));
}
