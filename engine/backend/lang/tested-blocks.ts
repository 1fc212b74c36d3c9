/**
 * To JavaScript a block is always true, and nothing shows at run time that one was tested. So the body's source is read
 * for tests of names that can only be blocks. A name that is bound twice, or may be null, is left alone.
 */
const TOKEN =
  /\/\/.*|\/\*[^]*?\*\/|(["'`])(?:\\[^]|(?!\1)[^\\])*\1|[\w$]+|\.\.\.|=>|\?[.?]=?|[-+*/%&|^<>=!]*=|&&|\|\||\S/g;
/** These give a block whatever they are called on, unlike `max` or `abs`, which `Math` has too. */
const GIVES_BLOCK = /^(eq|ne|lt|le|gt|ge|and|or|not|xor|add|sub|mul|div|rem|load|program_id|num_programs)$/;
const OPENERS = new Set(["(", "[", "{"]);
const CLOSERS = new Set([")", "]", "}"]);
const DECLARERS = new Set(["const", "let", "var"]);
const BEFORE_OPERAND = new Set([...OPENERS, ")", "}", ",", ";", ":", "?", "=", "=>", "&&", "||", "return"]);

class Source {
  readonly tokens: string[];
  /** For a bracket, its partner. */
  private readonly partners: number[] = [];
  /** For each token, the bracket that it lies in. */
  private readonly parents: number[] = [];

  constructor(text: string) {
    this.tokens = (text.match(TOKEN) ?? []).filter((token) => !/^\/[/*]/.test(token));
    const open: number[] = [];
    this.tokens.forEach((token, at) => {
      const opener = CLOSERS.has(token) ? open.pop() : undefined;
      if (opener !== undefined) [this.partners[opener], this.partners[at]] = [at, opener];
      this.parents[at] = open.at(-1) ?? -1;
      if (OPENERS.has(token)) open.push(at);
    });
  }

  /** Where a name stands for a variable, and not for a property. */
  placesOf(name: string): number[] {
    const isKey = (at: number): boolean => this.tokens[at + 1] === ":" && ["{", ","].includes(this.tokens[at - 1]);
    return this.tokens.flatMap((token, at) =>
      token === name && !this.tokens[at - 1]?.endsWith(".") && !isKey(at) ? at : [],
    );
  }

  private isHeadOf(opener: number, ...keywords: string[]): boolean {
    return this.tokens[opener] === "(" && keywords.includes(this.tokens[opener - 1]);
  }

  /** Whether the name gets a value here: by an assignment, as a parameter, or in a pattern. */
  binds(at: number): boolean {
    const { tokens } = this;
    if (DECLARERS.has(tokens[at - 1]) || /^(of|in|=>|(\?\?|[-+*/%&|^]*)=)$/.test(tokens[at + 1])) return true;
    if (![",", ";", ...CLOSERS].includes(tokens[at + 1]) || ![",", ":", "...", ...OPENERS].includes(tokens[at - 1]))
      return false;
    if (tokens[at - 1] === "," && tokens[this.parents[at]] === "{" && tokens[at + 1] === ";") return true;
    for (let opener = this.parents[at]; opener >= 0; opener = this.parents[opener]) {
      const next = tokens[this.partners[opener] + 1];
      if (tokens[opener] === "(")
        return next === "=>" || (next === "{" && !this.isHeadOf(opener, "if", "while", "for", "switch"));
      if (["=", "of", "in"].includes(next)) return true;
    }
    return false;
  }

  /** Whether `name = …` is a chain of calls whose last gives a block. */
  declaresBlock(at: number): boolean {
    const { tokens } = this;
    if (tokens[at + 1] !== "=" || !(DECLARERS.has(tokens[at - 1]) || tokens[at - 1] === ",")) return false;
    let [end, callee] = [at + 3, ""];
    while (tokens[end] === "." || tokens[end] === "(") {
      callee = tokens[end] === "(" ? tokens[end - 1] : "";
      end = tokens[end] === "(" ? this.partners[end] + 1 : end + 2;
    }
    return GIVES_BLOCK.test(callee) && [",", ";", "}"].includes(tokens[end]);
  }

  isWithinScopeOf(declaration: number, at: number): boolean {
    return at < (this.partners[this.parents[declaration]] ?? Infinity);
  }

  /** Whether the name is destructured from the first parameter, as it is or under another name. Gives its place. */
  parameter(name: string): number | undefined {
    const { tokens } = this;
    const pattern = tokens.indexOf("(") + 1;
    if (tokens[pattern] !== "{" || tokens.slice(0, pattern).includes("=>")) return undefined;
    const at = tokens.findIndex(
      (token, place) => token === name && this.parents[place] === pattern && tokens[place - 1] !== ":",
    );
    return at < 0 ? undefined : tokens[at + 1] === ":" ? at + 2 : at;
  }

  isTested(at: number): boolean {
    const [before, after] = [this.tokens[at - 1], this.tokens[at + 1]];
    if (before === "!") return ![".", "?.", "[", "("].includes(after);
    if (!BEFORE_OPERAND.has(before)) return false;
    return (
      ["?", "&&", "||"].includes(after) ||
      (after === ")" && ["(", "&&", "||"].includes(before) && this.isHeadOf(this.parents[at], "if", "while"))
    );
  }
}

/** The first variable of the body that holds a block and is used as a condition. `parameters` are those that are blocks. */
export function findTestedBlock(body: string, parameters: readonly string[]): string | undefined {
  const source = new Source(body);
  const declarations = [
    ...parameters.flatMap((name) => source.parameter(name) ?? []),
    ...[...source.tokens.keys()].filter((at) => source.declaresBlock(at)),
  ];
  const found = declarations.find((declaration) => {
    const [first, ...uses] = source.placesOf(source.tokens[declaration]);
    const isParameter = !source.declaresBlock(declaration);
    if (first !== declaration || uses.some((at) => source.binds(at))) return false;
    return uses.some((at) => source.isTested(at) && (isParameter || source.isWithinScopeOf(declaration, at)));
  });
  return found === undefined ? undefined : source.tokens[found];
}
