import { matches } from "../ui/format.ts";

/** As `scripts/vite/manual.ts` writes them. */
export interface Page {
  readonly file: string;
  readonly title: string;
  readonly html: string;
}

export interface Section {
  readonly page: Page;
  readonly anchor: string;
  readonly heading: string;
  /** Its paragraphs, items, rows and samples. */
  readonly passages: readonly string[];
}

export interface Hit extends Section {
  readonly excerpt: string;
}

const MAX_HITS = 40;
const EXCERPT = { before: 40, length: 110 };

export function sectionsOf(page: Page): Section[] {
  const sections: (Section & { passages: string[] })[] = [];
  const { body } = new DOMParser().parseFromString(page.html, "text/html");
  for (const element of body.querySelectorAll("h1, h2, h3, p, li, tr, pre")) {
    const text = (element.textContent ?? "").replace(/\s+/g, " ").trim();
    if (/^H\d$/.test(element.tagName)) sections.push({ page, anchor: element.id, heading: text, passages: [] });
    else sections.at(-1)?.passages.push(text);
  }
  return sections;
}

/** Whole words around the first match. */
function excerptOf(passage: string, word: string): string {
  const start = passage.lastIndexOf(" ", passage.toLowerCase().indexOf(word) - EXCERPT.before) + 1;
  const end = passage.indexOf(" ", start + EXCERPT.length);
  return (start > 0 ? "…" : "") + (end < 0 ? passage.slice(start) : `${passage.slice(start, end)}…`);
}

/** Sections that have every word: first those with them in the heading, then those with them in one passage. */
export function search(sections: readonly Section[], query: string): Hit[] {
  const [word] = query.trim().toLowerCase().split(/\s+/);
  const found = sections.flatMap((section) => {
    const { page, heading, passages } = section;
    if (!matches(query, `${page.title} ${heading} ${passages.join(" ")}`)) return [];
    const whole = passages.filter((text) => matches(query, text));
    const passage = whole[0] ?? passages.find((text) => matches(word, text)) ?? passages[0] ?? "";
    return [
      { ...section, excerpt: excerptOf(passage, word), rank: (matches(query, heading) ? 1000 : 0) + whole.length },
    ];
  });
  return found.sort((a, b) => b.rank - a.rank).slice(0, MAX_HITS);
}
