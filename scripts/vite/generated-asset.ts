import type { Plugin } from "vite";

export interface GeneratedAsset {
  /** The virtual module that exports the asset's URL. */
  readonly module: string;
  readonly exportName: string;
  /** More code for that module. */
  readonly code?: string;
  readonly fileName: string;
  generate(): Promise<string>;
}

/** A file made from the engine's sources: hashed in a build, and made anew after a change under the dev server. */
export function generatedAsset(asset: GeneratedAsset): Plugin {
  const id = `\0${asset.module}`;
  const path = `/@generated/${asset.fileName}`;
  let serving = false;
  let content: Promise<string> | undefined;
  const current = (): Promise<string> => (content ??= asset.generate());
  return {
    name: asset.module,
    resolveId: (source) => (source === asset.module ? id : null),
    buildStart() {
      // It is made while Vite does the rest, and `load` reports a failure.
      if (!serving) current().catch(() => undefined);
    },
    async load(source) {
      if (source !== id) return null;
      const emit = async (): Promise<string> =>
        `import.meta.ROLLUP_FILE_URL_${this.emitFile({ type: "asset", name: asset.fileName, source: await current() })}`;
      return `export const ${asset.exportName} = ${serving ? JSON.stringify(path) : await emit()};\n${asset.code ?? ""}`;
    },
    configureServer(server) {
      serving = true;
      server.watcher.on("change", (file) => {
        if (/[/\\](engine|kernels)[/\\]/.test(file)) content = undefined;
      });
      server.middlewares.use(path, (_request, response, next) => {
        current().then((text) => response.setHeader("Content-Type", "text/plain; charset=utf-8").end(text), next);
      });
    },
  };
}
