/** Completions, signatures, hovers, definitions and syntax errors for Python files. */
import { editorSourcesUrl } from "virtual:brazier/python";
import * as lsp from "vscode-languageserver-protocol/browser";
import { monaco } from "../monaco.ts";
import { toMarkdown, toMarkers, toRange, toSignatureHelp, toSuggestion } from "./convert.ts";
import { LIBRARY, PROJECT, startServer } from "./server.ts";

type Model = monaco.editor.ITextModel;

/** Our own packages' files get models too, for a peek at a definition. */
const PEEKED = "library";

const uriOf = ({ uri }: Model): string =>
  monaco.Uri.file((uri.scheme === PEEKED ? LIBRARY : PROJECT) + uri.path).toString();

const at = (model: Model, { lineNumber, column }: monaco.Position): lsp.TextDocumentPositionParams => ({
  textDocument: { uri: uriOf(model) },
  position: { line: lineNumber - 1, character: column - 1 },
});

function modelAt(address: string, library: Readonly<Record<string, string>> = {}): Model | null {
  const { path } = monaco.Uri.parse(address);
  if (path.startsWith(`${PROJECT}/`)) return monaco.editor.getModel(monaco.Uri.file(path.slice(PROJECT.length)));
  const name = path.slice(LIBRARY.length + 1);
  if (!path.startsWith(`${LIBRARY}/`) || !Object.hasOwn(library, name)) return null;
  const uri = monaco.Uri.from({ scheme: PEEKED, path: `/${name}` });
  return monaco.editor.getModel(uri) ?? monaco.editor.createModel(library[name], "python", uri);
}

/** Keeps the server's copy of a project's file in step with the editor's. */
function follow(server: lsp.ProtocolConnection, model: Model): void {
  if (model.getLanguageId() !== "python" || model.uri.scheme !== "file") return;
  const uri = uriOf(model);
  const current = (): lsp.VersionedTextDocumentIdentifier => ({ uri, version: model.getVersionId() });
  // Only a file that is in its file system can be imported.
  void server.sendNotification("pyright/createFile", { uri });
  void server.sendNotification(lsp.DidOpenTextDocumentNotification.type, {
    textDocument: { ...current(), languageId: "python", text: model.getValue() },
  });
  model.onDidChangeContent(() => {
    const change = { textDocument: current(), contentChanges: [{ text: model.getValue() }] };
    void server.sendNotification(lsp.DidChangeTextDocumentNotification.type, change);
  });
  model.onWillDispose(() => {
    void server.sendNotification(lsp.DidCloseTextDocumentNotification.type, { textDocument: { uri } });
    void server.sendNotification("pyright/deleteFile", { uri });
  });
}

function provideCompletions(server: lsp.ProtocolConnection): void {
  const originals = new WeakMap<object, lsp.CompletionItem>();
  monaco.languages.registerCompletionItemProvider("python", {
    triggerCharacters: ["."],
    async provideCompletionItems(model, position) {
      const { startColumn } = model.getWordUntilPosition(position);
      const word = monaco.Range.fromPositions(position.with(undefined, startColumn), position);
      const answer = await server.sendRequest(lsp.CompletionRequest.type, at(model, position));
      const suggestions = (Array.isArray(answer) ? answer : (answer?.items ?? [])).map((item) => {
        const suggestion = toSuggestion(item, word);
        originals.set(suggestion, item);
        return suggestion;
      });
      // The server leaves out what does not match the letters so far.
      return { suggestions, incomplete: true };
    },
    async resolveCompletionItem(suggestion) {
      const original = originals.get(suggestion);
      const item = original && (await server.sendRequest(lsp.CompletionResolveRequest.type, original));
      return { ...suggestion, detail: item?.detail, documentation: toMarkdown(item?.documentation) };
    },
  });
}

export async function startAnalyser(): Promise<void> {
  const library = (await (await fetch(editorSourcesUrl)).json()) as Record<string, string>;
  const server = await startServer(library);
  server.onNotification(lsp.PublishDiagnosticsNotification.type, ({ uri, diagnostics }) => {
    const model = modelAt(uri);
    if (model) monaco.editor.setModelMarkers(model, "pyright", toMarkers(diagnostics));
  });
  for (const model of monaco.editor.getModels()) follow(server, model);
  monaco.editor.onDidCreateModel((model) => follow(server, model));

  provideCompletions(server);
  monaco.languages.registerHoverProvider("python", {
    async provideHover(model, position) {
      const hover = await server.sendRequest(lsp.HoverRequest.type, at(model, position));
      const text = lsp.MarkupContent.is(hover?.contents) && toMarkdown(hover.contents);
      return text ? { contents: [text], range: hover.range && toRange(hover.range) } : undefined;
    },
  });
  monaco.languages.registerSignatureHelpProvider("python", {
    signatureHelpTriggerCharacters: ["(", ","],
    async provideSignatureHelp(model, position) {
      const help = await server.sendRequest(lsp.SignatureHelpRequest.type, at(model, position));
      return help && { value: toSignatureHelp(help), dispose: () => undefined };
    },
  });
  monaco.languages.registerDefinitionProvider("python", {
    async provideDefinition(model, position) {
      const answer = await server.sendRequest(lsp.DefinitionRequest.type, at(model, position));
      return ([answer ?? []].flat() as lsp.Location[]).flatMap(({ uri, range }) => {
        const target = modelAt(uri, library);
        return target ? [{ uri: target.uri, range: toRange(range) }] : [];
      });
    },
  });
}
