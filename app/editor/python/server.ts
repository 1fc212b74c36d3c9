/** basedpyright, in a worker, with our packages and the open project as its files. */
import { analyserUrl } from "virtual:brazier/python";
import * as lsp from "vscode-languageserver-protocol/browser";

export const PROJECT = "/project";
export const LIBRARY = "/library";

/** Scripts are written for PyTorch's own types, and for packages that are not here. So only sure faults are marked. */
const CONFIGURATION = {
  typeshedPath: "/typeshed",
  extraPaths: [LIBRARY],
  pythonVersion: "3.14",
  pythonPlatform: "Linux",
  typeCheckingMode: "off",
  reportMissingImports: "none",
  reportMissingModuleSource: "none",
  reportUndefinedVariable: "warning",
};

const markdown: lsp.MarkupKind[] = ["markdown"];
const CAPABILITIES: lsp.ClientCapabilities = {
  textDocument: {
    hover: { contentFormat: markdown },
    completion: { completionItem: { documentationFormat: markdown } },
    signatureHelp: {
      signatureInformation: {
        documentationFormat: markdown,
        parameterInformation: { labelOffsetSupport: true },
        activeParameterSupport: true,
      },
    },
    publishDiagnostics: { versionSupport: true },
  },
  workspace: { configuration: true },
};

export async function startServer(library: Readonly<Record<string, string>>): Promise<lsp.ProtocolConnection> {
  const worker = new Worker(analyserUrl, { name: "pyright" });
  const failed = new Promise<never>((_, reject) => (worker.onerror = reject));
  worker.postMessage({ type: "browser/boot", mode: "foreground" });
  // It checks files in a second worker, which it asks the page to start.
  worker.addEventListener("message", (event: MessageEvent<{ type?: string; port: MessagePort }>) => {
    if (event.data?.type !== "browser/newWorker") return;
    event.stopImmediatePropagation();
    const boot = { ...event.data, type: "browser/boot", mode: "background" };
    new Worker(analyserUrl, { name: "pyright checker" }).postMessage(boot, [event.data.port]);
  });
  const server = lsp.createProtocolConnection(
    new lsp.BrowserMessageReader(worker),
    new lsp.BrowserMessageWriter(worker),
  );
  // An import that it added by itself would name our packages' inner modules.
  server.onRequest(lsp.ConfigurationRequest.type, ({ items }) =>
    items.map(({ section }) => (section === "basedpyright" ? { analysis: { autoImportCompletions: false } } : {})),
  );
  server.listen();
  const files = {
    ...Object.fromEntries(Object.entries(library).map(([path, text]) => [`${LIBRARY}/${path}`, text])),
    [`${PROJECT}/pyrightconfig.json`]: JSON.stringify(CONFIGURATION),
  };
  const rootUri = `file://${PROJECT}/`;
  const workspaceFolders = [{ uri: rootUri, name: "project" }];
  const start = {
    processId: null,
    rootUri,
    workspaceFolders,
    capabilities: CAPABILITIES,
    initializationOptions: { files },
  };
  await Promise.race([server.sendRequest(lsp.InitializeRequest.type, start), failed]);
  await server.sendNotification(lsp.InitializedNotification.type, {});
  return server;
}
