import { type ReactNode, useEffect, useState } from "react";
import { groupBy } from "../analysis/collections.ts";
import { EXAMPLES } from "../examples/all.ts";
import { loadExamples } from "../examples/find.ts";
import type { Example } from "../examples/index.ts";
import { LanguageSwitch, showExample } from "../shell/language-switch.tsx";
import { notifyFailure } from "../store/notices.ts";
import { showDialog, usePreferences } from "../store/view.ts";
import { Search } from "../ui/controls.tsx";
import { matches } from "../ui/format.ts";

function open(example: Example): void {
  showExample(example);
  showDialog(null);
}

/** Those that are about the query, or else those whose code has it. */
function search(examples: readonly Example[], query: string): readonly Example[] {
  const about = examples.filter(({ title, summary, topic }) => matches(query, `${title} ${summary} ${topic}`));
  return about.length > 0 ? about : examples.filter(({ source }) => matches(query, source));
}

export default function Gallery(): ReactNode {
  const [query, setQuery] = useState("");
  const language = usePreferences((state) => state.exampleLanguage);
  const [inPython, setInPython] = useState<readonly Example[]>();
  useEffect(() => {
    if (language === "python") loadExamples(language).then(setInPython, notifyFailure);
  }, [language]);
  const all = language === "python" ? inPython : EXAMPLES;
  const found = search(all ?? [], query);
  return (
    <>
      <div className="gallery-bar">
        <Search label="Search examples" value={query} onChange={setQuery} onEnter={() => found[0] && open(found[0])} />
        <LanguageSwitch value={language} onChange={(next) => usePreferences.setState({ exampleLanguage: next })} />
      </div>
      {all && found.length === 0 && <p className="muted">No example mentions that.</p>}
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
      {all && all !== EXAMPLES && <p className="muted">{EXAMPLES.length - all.length} more are in TypeScript only.</p>}
    </>
  );
}
