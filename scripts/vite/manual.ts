import { readdirSync, readFileSync } from "node:fs";
import { Marked } from "marked";
import type { Plugin } from "vite";

const STYLE = `:root { color-scheme: light dark; font: 15px/1.55 system-ui, sans-serif }
body { max-width: 56em; margin: 0 auto; padding: 1em 1.2em 4em }
a { color: light-dark(#c2410c, #fdab6b) }
img { max-width: 100% }
code { font: 0.88em ui-monospace, monospace }
pre, table { display: block; overflow-x: auto }
pre { padding: 0.8em; border-radius: 6px; background: #8881 }
table { border-collapse: collapse }
th, td { padding: 0.3em 0.6em; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }`;

/** As GitHub makes them, since the pages link to each other's headings that way. */
const anchorOf = (heading: string): string =>
  heading
    .toLowerCase()
    .replace(/<[^>]*>|&[#\w]+;|[^\p{L}\d _-]/gu, "")
    .replaceAll(" ", "-");

/** The README and the pages of docs/ share one folder. */
const placeOf = (href: string): string =>
  /^\w+:/.test(href)
    ? href
    : href
        .replace(/^(docs|\.\.)\//, "")
        .replace(/README\.md/, "index.md")
        .replace(/\.md(?=#|$)/, ".html");

const markdown = new Marked({
  walkTokens(token) {
    if (token.type === "link" || token.type === "image") token.href = placeOf(String(token.href));
  },
  renderer: {
    heading({ tokens, depth }) {
      const text = this.parser.parseInline(tokens);
      return `<h${depth} id="${anchorOf(text)}">${text}</h${depth}>\n`;
    },
  },
});

function render(path: string): string | Buffer {
  if (!path.endsWith(".md")) return readFileSync(path);
  const text = readFileSync(path, "utf8");
  return `<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>${/^# (.*)/m.exec(text)?.[1] ?? "Brazier"}</title><link rel="icon" href="../icon.svg"><style>${STYLE}</style>
<nav><a href="index.html">Manual</a> · <a href="../">Playground</a></nav>
<main>${markdown.parse(text, { async: false })}</main></html>`;
}

/** The path of each source, by its place in the site. */
function pages(): Map<string, string> {
  const docs = readdirSync("docs", { recursive: true, encoding: "utf8" }).filter((name) => name.includes("."));
  const paths = [...readdirSync(".").filter((name) => /^(README|CHANGELOG)\.md$/.test(name))];
  paths.push(...docs.map((name) => `docs/${name.replaceAll("\\", "/")}`));
  return new Map(paths.map((path) => [`manual/${placeOf(path)}`, path]));
}

/** Puts the manual into the site, so that it matches the release and works offline. */
export function manual(): Plugin {
  return {
    name: "brazier-manual",
    generateBundle() {
      for (const [fileName, path] of pages()) this.emitFile({ type: "asset", fileName, source: render(path) });
    },
    configureServer(server) {
      server.middlewares.use((request, response, next) => {
        const path = request.url?.startsWith("/manual/") && pages().get(request.url.slice(1));
        if (!path) return next();
        if (path.endsWith(".md")) response.setHeader("Content-Type", "text/html");
        response.end(render(path));
      });
    },
  };
}
