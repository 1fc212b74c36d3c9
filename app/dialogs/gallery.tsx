import { type ReactNode, useState } from "react";
import { groupBy } from "../analysis/collections.ts";
import { EXAMPLES } from "../examples/all.ts";
import type { Example } from "../examples/index.ts";
import { exampleDocument, openExample, useProject } from "../store/project.ts";
import { showDialog } from "../store/view.ts";
import { Search } from "../ui/controls.tsx";
import { matches } from "../ui/format.ts";

function open(example: Example): void {
  const { settings } = useProject.getState().document;
  openExample({ ...exampleDocument(example), settings });
  showDialog(null);
}

/** Those that are about the query, or else those whose code has it. */
function search(query: string): readonly Example[] {
  const about = EXAMPLES.filter(({ title, summary, topic }) => matches(query, `${title} ${summary} ${topic}`));
  return about.length > 0 ? about : EXAMPLES.filter(({ source }) => matches(query, source));
}

export default function Gallery(): ReactNode {
  const [query, setQuery] = useState("");
  const found = search(query);
  return (
    <>
      <Search label="Search examples" value={query} onChange={setQuery} onEnter={() => found[0] && open(found[0])} />
      {found.length === 0 && <p className="muted">No example mentions that.</p>}
      {[...groupBy(found, ({ topic }) => topic)].map(([topic, examples]) => (
        <section key={topic}>
          <h3>{topic.replaceAll("-", " ")}</h3>
          <div className="cards">
            {examples.map((example) => (
              <button
                key={example.id}
                type="button"
                className="card"
                data-example={example.id}
                onClick={() => open(example)}
              >
                <strong>{example.title}</strong>
                <span className="muted">{example.summary}</span>
              </button>
            ))}
          </div>
        </section>
      ))}
    </>
  );
}
