import { type ReactNode, useRef } from "react";
import { type Cell, toCsv } from "../share/csv.ts";
import { offerFile } from "./offer-file.ts";

/** A chart as a file of its own, with the theme's colours written out. */
function standalone(svg: SVGSVGElement, title: string): string {
  const style = getComputedStyle(svg);
  const copy = svg.cloneNode(true) as SVGSVGElement;
  copy.setAttribute("style", `font-family: system-ui, sans-serif; background: ${style.getPropertyValue("--surface")}`);
  copy.prepend(Object.assign(document.createElementNS(svg.namespaceURI, "title"), { textContent: title }));
  for (const element of copy.querySelectorAll("*")) {
    for (const attribute of element.attributes) {
      const variable = /^var\((--[\w-]+)\)$/.exec(attribute.value);
      if (variable) attribute.value = style.getPropertyValue(variable[1]);
    }
  }
  return new XMLSerializer().serializeToString(copy);
}

interface Props {
  readonly title: string;
  readonly note?: string;
  readonly className?: string;
  /** False where there is no chart to offer as SVG. */
  readonly drawn?: boolean;
  readonly children: ReactNode;
  /** Offers the figure as CSV and SVG. */
  rows?(): readonly (readonly Cell[])[];
}

export function Figure({ title, note, className = "", drawn = true, children, rows }: Props): ReactNode {
  const element = useRef<HTMLElement>(null);
  const exportSvg = (): void => {
    const svg = element.current?.querySelector<SVGSVGElement>(".chart svg");
    if (svg) offerFile(`${title}.svg`, standalone(svg, title));
  };
  return (
    <figure ref={element} className={`figure ${className}`} aria-label={title}>
      <figcaption>
        <strong>{title}</strong>
        <span className="muted" title={note}>
          {note}
        </span>
        {rows && (
          <>
            <button
              type="button"
              className="tiny"
              aria-label={`Export ${title} as CSV`}
              onClick={() => offerFile(`${title}.csv`, toCsv(rows()))}
            >
              CSV
            </button>
            {drawn && (
              <button type="button" className="tiny" aria-label={`Export ${title} as SVG`} onClick={exportSvg}>
                SVG
              </button>
            )}
          </>
        )}
      </figcaption>
      {children}
    </figure>
  );
}
