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
    /** A whole program can be opened in the editor. */
    code({ text, lang = "" }) {
      const pre = `<pre tabindex="0"><code>${text.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}\n</code></pre>\n`;
      const isProgram = /^(ts|python)$/.test(lang) && !/from "node:/.test(text);
      return isProgram ? `<div data-sample="${lang}">${pre}</div>\n` : pre;
    },
    heading({ tokens, depth }) {
      const text = this.parser.parseInline(tokens);
      return `<h${depth} id="${anchorOf(text)}">${text}</h${depth}>\n`;
    },
  },
});

function parse(path: string): { title: string; html: string } {
  const text = readFileSync(path, "utf8");
  const html = markdown.parse(text, { async: false }).replaceAll("<table>", '<table tabindex="0">');
  return { title: /^# (.*)/m.exec(text)?.[1].replaceAll("`", "") ?? "Brazier", html };
}

function render(path: string): string | Buffer {
  if (!path.endsWith(".md")) return readFileSync(path);
  const { title, html } = parse(path);
  return `<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>${title}</title><link rel="icon" href="../icon.svg"><style>${STYLE}</style>
<nav><a href="index.html">Manual</a> · <a href="../">Playground</a></nav>
<main>${html}</main></html>`;
}

/** The path of each source, by its place in the site. */
function pages(): Map<string, string> {
  const docs = readdirSync("docs", { recursive: true, encoding: "utf8" }).filter((name) => name.includes("."));
  const paths = [...readdirSync(".").filter((name) => /^(README|CHANGELOG)\.md$/.test(name))];
  paths.push(...docs.map((name) => `docs/${name.replaceAll("\\", "/")}`));
  return new Map(paths.map((path) => [`manual/${placeOf(path)}`, path]));
}

const INDEX = "manual/pages.json";

/** All the pages for the app, in the order in which the README links to them. */
function index(): string {
  const readme = readFileSync("README.md", "utf8");
  const rank = (path: string): number => (path === "README.md" ? 0 : readme.lastIndexOf(`(${path})`) + 1 || Infinity);
  const paths = [...pages().values()].filter((path) => path.endsWith(".md")).sort((a, b) => rank(a) - rank(b) || 0);
  return JSON.stringify(paths.map((path) => ({ file: placeOf(path), ...parse(path) })));
}

/** Puts the manual into the site, so that it matches the release and works offline. */
export function manual(): Plugin {
  return {
    name: "brazier-manual",
    generateBundle() {
      for (const [fileName, path] of pages()) this.emitFile({ type: "asset", fileName, source: render(path) });
      this.emitFile({ type: "asset", fileName: INDEX, source: index() });
    },
    configureServer(server) {
      server.middlewares.use((request, response, next) => {
        if (request.url === `/${INDEX}`) return void response.end(index());
        const path = request.url?.startsWith("/manual/") && pages().get(request.url.slice(1));
        if (!path) return next();
        if (path.endsWith(".md")) response.setHeader("Content-Type", "text/html");
        response.end(render(path));
      });
    },
  };
}
