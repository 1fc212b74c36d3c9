import { extname } from "node:path";
import type { Plugin } from "vite";

export interface Asset {
  /** The name under which the virtual module exports its URL. */
  readonly exportName: string;
  readonly fileName: string;
  generate(): Promise<string | Uint8Array>;
}

export interface VirtualModule {
  readonly module: string;
  /** More code for that module. */
  readonly code?: string;
}

const TYPES: Record<string, string> = { ".js": "text/javascript", ".wasm": "application/wasm" };

/** Files made from the engine's sources: hashed in a build, and made anew after a change under the dev server. */
export function generatedAssets({ module, code = "" }: VirtualModule, assets: readonly Asset[]): Plugin {
  const id = `\0${module}`;
  const pathOf = (asset: Asset): string => `/@generated/${asset.fileName}`;
  let serving = false;
  const contents = new Map<Asset, Promise<string | Uint8Array>>();
  function current(asset: Asset): Promise<string | Uint8Array> {
    const content = contents.get(asset) ?? asset.generate();
    contents.set(asset, content);
    return content;
  }
  return {
    name: module,
    resolveId: (source) => (source === module ? id : null),
    buildStart() {
      // They are made while Vite does the rest, and `load` reports a failure.
      if (!serving) for (const asset of assets) current(asset).catch(() => undefined);
    },
    async load(source) {
      if (source !== id) return null;
      const emit = async (asset: Asset): Promise<string> =>
        `import.meta.ROLLUP_FILE_URL_${this.emitFile({ type: "asset", name: asset.fileName, source: await current(asset) })}`;
      const lines = assets.map(
        async (asset) =>
          `export const ${asset.exportName} = ${serving ? JSON.stringify(pathOf(asset)) : await emit(asset)};`,
      );
      return [...(await Promise.all(lines)), code].join("\n");
    },
    configureServer(server) {
      serving = true;
      server.watcher.on("change", (file) => {
        if (/[/\\](engine|kernels)[/\\]/.test(file)) contents.clear();
      });
      for (const asset of assets) {
        const type = TYPES[extname(asset.fileName)] ?? "text/plain; charset=utf-8";
        server.middlewares.use(pathOf(asset), (_request, response, next) => {
          current(asset).then((content) => response.setHeader("Content-Type", type).end(content), next);
        });
      }
    },
  };
}

export const generatedAsset = (asset: Asset & VirtualModule): Plugin => generatedAssets(asset, [asset]);
