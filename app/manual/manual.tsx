/** The manual, with its search. Its pages are the site's own, made from docs/ at the build. */
import { type MouseEvent, type ReactNode, useEffect, useMemo, useRef, useState } from "react";
import { create } from "zustand";
import { notifyFailure } from "../store/notices.ts";
import { newDocument, openDraft } from "../store/project.ts";
import { showDialog, showPanel } from "../store/view.ts";
import { Search } from "../ui/controls.tsx";
import "./manual.css";
import { type Page, search, sectionsOf } from "./search.ts";

const FOLDER = "./manual/";

/** It opens again where it was closed. */
const usePlace = create(() => ({ file: "tour.html", anchor: "" }));

async function loadPages(): Promise<Page[]> {
  const response = await fetch(`${FOLDER}pages.json`).catch(() => undefined);
  if (!response?.ok) throw new Error("The manual could not be downloaded. Check the connection.");
  return (await response.json()) as Page[];
}

/** The manual's TypeScript takes these names for granted. */
const PRELUDE = {
  torch: 'import * as torch from "brazier";',
  nn: 'import { nn } from "brazier";',
  F: "const F = torch.nn.functional;",
};

function withPrelude(code: string): string {
  const isMissing = (name: string): boolean =>
    (name === "torch" || new RegExp(`\\b${name}\\.`).test(code)) &&
    !new RegExp(`^(import|const) [^=;]*\\b${name}\\b[^=;]*(=|from)`, "m").test(code);
  const lines = Object.entries(PRELUDE).flatMap(([name, line]) => (isMissing(name) ? [`${line}\n`] : []));
  return lines.length > 0 ? `${lines.join("")}\n${code}` : code;
}

function openSample(sample: HTMLElement, title: string): void {
  const language = sample.dataset.sample === "python" ? "python" : "typescript";
  const code = sample.querySelector("code")?.textContent ?? "";
  openDraft(newDocument(title, language === "python" ? code : withPrelude(code), language), "own");
  showDialog(null);
  showPanel("editor", true);
}

function Article({ page, pages }: { page: Page; pages: readonly Page[] }): ReactNode {
  const element = useRef<HTMLElement>(null);
  const place = usePlace();
  useEffect(() => {
    const article = element.current;
    if (!article) return;
    article.innerHTML = page.html.replaceAll('<img src="', `<img loading="lazy" src="${FOLDER}`);
    for (const sample of article.querySelectorAll("[data-sample]")) {
      const properties = { type: "button", className: "button", textContent: "Open in the editor" };
      sample.append(Object.assign(document.createElement("button"), properties));
    }
  }, [page]);
  useEffect(() => {
    const heading = place.anchor && element.current?.querySelector(`#${CSS.escape(place.anchor)}`);
    if (heading) heading.scrollIntoView();
    else element.current?.scrollTo(0, 0);
  }, [page, place]);

  const onClick = (event: MouseEvent): void => {
    const target = event.target as HTMLElement;
    const sample = target.closest("button")?.closest<HTMLElement>("[data-sample]");
    if (sample) return openSample(sample, page.title);
    const href = target.closest("a")?.getAttribute("href");
    if (!href) return;
    event.preventDefault();
    const [file, anchor = ""] = href.split("#");
    if (!file || pages.some((other) => other.file === file)) usePlace.setState({ file: file || page.file, anchor });
    else window.open(new URL(href, new URL(FOLDER, location.href)), "_blank", "noopener");
  };
  return <article ref={element} aria-label={page.title} tabIndex={0} onClick={onClick} />;
}

export default function Manual(): ReactNode {
  const [pages, setPages] = useState<readonly Page[]>([]);
  const [query, setQuery] = useState("");
  const place = usePlace();
  useEffect(() => void loadPages().then(setPages, notifyFailure), []);
  const sections = useMemo(() => pages.flatMap(sectionsOf), [pages]);
  const hits = useMemo(() => (query.trim() ? search(sections, query) : undefined), [sections, query]);
  const entries = hits ?? pages.map((page) => ({ page, anchor: "", heading: page.title, excerpt: "" }));
  const go = ({ page, anchor }: (typeof entries)[number]): void => usePlace.setState({ file: page.file, anchor });
  const page = pages.find(({ file }) => file === place.file);
  return (
    <div className="manual">
      <nav aria-label="Pages of the manual" data-searching={hits !== undefined}>
        <Search label="Search the manual" value={query} onChange={setQuery} onEnter={() => hits?.[0] && go(hits[0])} />
        {hits?.length === 0 && <p className="muted">No page mentions that.</p>}
        <ul className="list">
          {entries.map((entry, index) => (
            <li key={index}>
              <button
                type="button"
                aria-current={entry.page === page && (!hits || entry.anchor === place.anchor)}
                onClick={() => go(entry)}
              >
                <span>{entry.heading}</span>
                {hits && (
                  <small className="muted">{[entry.page.title, entry.excerpt].filter(Boolean).join(": ")}</small>
                )}
              </button>
            </li>
          ))}
        </ul>
      </nav>
      {page && <Article page={page} pages={pages} />}
    </div>
  );
}
