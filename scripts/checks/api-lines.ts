import ts from "typescript";

const printer = ts.createPrinter({ removeComments: true });

const { Interface, TypeAlias, Class, BlockScopedVariable } = ts.SymbolFlags;
const MENTIONABLE = Interface | TypeAlias | Class | BlockScopedVariable;
/** Far enough for a base class and its options. Further on lie the engine's insides, which are free to change. */
const MENTION_DEPTH = 2;

const isPublic = (node: ts.Declaration): boolean =>
  !(ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Private) &&
  !ts.getJSDocTags(node).some((tag) => tag.tagName.text === "internal") &&
  !ts.getNameOfDeclaration(node)?.getText().startsWith("#");

const isOurs = (node: ts.Node): boolean => !/node_modules/.test(node.getSourceFile().fileName);

/** Lists what modules export, from their declaration files: one line for each signature, member and type. */
class ApiLister {
  readonly lines = new Set<string>();
  readonly #checker: ts.TypeChecker;
  readonly #names = new Map<ts.Symbol, string>();
  /** Types that signatures mention. Those that turn out not to be exported are listed last. */
  readonly #mentioned = new Set<ts.Symbol>();

  constructor(checker: ts.TypeChecker) {
    this.#checker = checker;
  }

  list(path: string, given: ts.Symbol): void {
    const symbol = this.#resolve(given);
    const earlier = this.#names.get(symbol);
    if (earlier) return void this.lines.add(`${path} = ${earlier}`);
    this.#names.set(symbol, path);
    if (symbol.flags & ts.SymbolFlags.Module) {
      const members = this.#checker.getExportsOfModule(symbol).toSorted((a, b) => (a.name < b.name ? -1 : 1));
      for (const member of members)
        if (!(member.flags & ts.SymbolFlags.ClassMember)) this.list(`${path}.${member.name}`, member);
    }
    for (const declaration of symbol.declarations?.filter(isPublic) ?? []) this.#declare(path, declaration);
  }

  listMentioned(): void {
    for (let depth = 0; depth < MENTION_DEPTH; depth++) {
      for (const symbol of [...this.#mentioned])
        if (!this.#names.has(symbol)) this.list(`(unexported) ${symbol.name}`, symbol);
    }
  }

  #resolve(symbol: ts.Symbol): ts.Symbol {
    return symbol.flags & ts.SymbolFlags.Alias ? this.#checker.getAliasedSymbol(symbol) : symbol;
  }

  #declare(path: string, node: ts.Declaration): void {
    const add = (text: string): unknown => this.lines.add(`${path}${text}`);
    const addMembers = (members: readonly ts.Declaration[]): void => {
      for (const member of members.filter(isPublic))
        add(`${ts.isCallSignatureDeclaration(member) ? "" : " :: "}${this.#print(member)}`);
    };
    if (ts.isClassDeclaration(node) || ts.isInterfaceDeclaration(node)) {
      const generics = node.typeParameters
        ? `<${node.typeParameters.map((parameter) => this.#print(parameter)).join(", ")}>`
        : "";
      const bases = node.heritageClauses?.filter(({ token }) => token === ts.SyntaxKind.ExtendsKeyword) ?? [];
      add(
        [
          `${generics}: ${ts.isClassDeclaration(node) ? "class" : "interface"}`,
          ...bases.map((base) => this.#print(base)),
        ].join(" "),
      );
      addMembers(node.members);
    } else if (ts.isVariableDeclaration(node) && /\/generated\/(?!torch)/.test(node.getSourceFile().fileName)) {
      // A namespace of operators.
      for (const member of this.#checker.getTypeAtLocation(node).getProperties())
        this.list(`${path}.${member.name}`, member);
    } else if (ts.isPropertySignature(node) && node.type && ts.isTypeQueryNode(node.type)) {
      this.list(path, this.#checker.getSymbolAtLocation(node.type.exprName) as ts.Symbol);
    } else if (ts.isVariableDeclaration(node) || ts.isPropertySignature(node)) {
      if (node.type && ts.isTypeLiteralNode(node.type)) addMembers(node.type.members);
      else
        add(`: ${this.#print(node.type ?? (ts.isVariableDeclaration(node) ? node.initializer : undefined) ?? node)}`);
    } else if (ts.isFunctionDeclaration(node) || ts.isTypeAliasDeclaration(node)) {
      add(this.#print(node).replace(/^(export )?(declare )?(function|type) [\w$]+/, ""));
    }
  }

  #print(node: ts.Node): string {
    const visit = (child: ts.Node): void => {
      const found = ts.isIdentifier(child) ? this.#checker.getSymbolAtLocation(child) : undefined;
      const symbol = found && this.#resolve(found);
      if (symbol && symbol.flags & MENTIONABLE && symbol.declarations?.every(isOurs)) this.#mentioned.add(symbol);
      child.forEachChild(visit);
    };
    visit(node);
    const text = printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile());
    return text
      .replace(/import\("[^"]*"\)\./g, "")
      .replace(/\s+/g, " ")
      .trim()
      .replace(/;$/, "");
  }
}

/** `entries` maps each importable name to its declaration file. The lines are sorted. */
export function apiLines(entries: ReadonlyMap<string, string>): string[] {
  const options = {
    module: ts.ModuleKind.ESNext,
    moduleResolution: ts.ModuleResolutionKind.Bundler,
    noLib: true,
    types: [],
  };
  const program = ts.createProgram([...entries.values()], options);
  const checker = program.getTypeChecker();
  const lister = new ApiLister(checker);
  for (const [name, file] of entries) {
    const source = program.getSourceFile(file);
    const symbol = source && checker.getSymbolAtLocation(source);
    if (!symbol) throw new Error(`${file} is missing, or exports nothing.`);
    lister.list(name, symbol);
  }
  lister.listMentioned();
  return [...lister.lines].sort();
}
