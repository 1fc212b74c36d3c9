import type { HtmlTagDescriptor, Plugin, Rolldown } from "vite";

/** Starts the download of a dynamic import from the page itself, beside the entry's, with its styles and a font. */
export function preload(module: string, font: RegExp): Plugin {
  const link = (file: string, attrs: HtmlTagDescriptor["attrs"]): HtmlTagDescriptor => ({
    tag: "link",
    attrs: { ...attrs, crossorigin: true, href: `./${file}` },
    injectTo: "head",
  });
  return {
    name: "brazier-preload",
    apply: "build",
    transformIndexHtml(_html, { bundle = {} }) {
      const chunks = Object.values(bundle).filter((item) => item.type === "chunk");
      const needed = new Set<Rolldown.OutputChunk>(chunks.filter((chunk) => chunk.facadeModuleId?.endsWith(module)));
      if (needed.size === 0) throw new Error(`${module} is not the entry of a chunk, so it cannot be preloaded`);
      for (const { imports } of needed) {
        for (const chunk of chunks) if (!chunk.isEntry && imports.includes(chunk.fileName)) needed.add(chunk);
      }
      const styles = [...needed].flatMap((chunk) => [...(chunk.viteMetadata?.importedCss ?? [])]);
      const fonts = Object.keys(bundle).filter((file) => font.test(file));
      return [
        ...[...needed].map(({ fileName }) => link(fileName, { rel: "modulepreload" })),
        ...styles.map((file) => link(file, { rel: "preload", as: "style" })),
        ...fonts.map((file) => link(file, { rel: "preload", as: "font" })),
      ];
    },
  };
}
