/** What a link with results opens on. */
import { Code, ExternalLink, Play, Square } from "lucide-react";
import type { ReactNode } from "react";
import BenchmarksPanel from "../panels/benchmarks/panel.tsx";
import ChartsPanel from "../panels/charts/panel.tsx";
import { run, stop } from "../sandbox/runner.ts";
import { LANGUAGES, languageOf, titleOf } from "../share/document.ts";
import { currentLinks } from "../share/transfer.ts";
import { measuredFiles } from "../speedup/edits.ts";
import { Everyone, type WithLadder, withLadders } from "../speedup/everyone.tsx";
import { LadderView } from "../speedup/ladder-view.tsx";
import { speedUp } from "../speedup/start.ts";
import { updateSettings, useProject } from "../store/project.ts";
import { useResults } from "../store/results.ts";
import { useSpeedup } from "../store/speedup.ts";
import { useView } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { IS_EMBEDDED } from "./address.ts";
import Copies from "./copies.tsx";
import "./report.css";

const openCode = (): void => useView.setState({ report: null });

/** A reader's ladder is of the same code at the same size, though the author may have applied a rung since. */
function runHere(first: WithLadder | undefined): void {
  if (!first) return void (openCode(), run());
  if (first.size) updateSettings({ size: first.size });
  void speedUp(measuredFiles(first.speedup, useProject.getState().document.files)?.files);
}

function Actions({ first }: { first: WithLadder | undefined }): ReactNode {
  const { activity, problem } = useSpeedup();
  return (
    <>
      <div className="actions start">
        {activity ? (
          <Button label="Stop timing" icon={Square} onClick={stop} />
        ) : (
          <Button label="Run on my device" icon={Play} look="primary" onClick={() => runHere(first)} />
        )}
        <Button label="Open the code" icon={Code} onClick={openCode} />
        <span className="muted" aria-live="polite">
          {activity && `${activity}…`}
        </span>
      </div>
      {problem && (
        <p className="error" role="alert">
          {problem}
        </p>
      )}
    </>
  );
}

export default function Report(): ReactNode {
  const document = useProject((state) => state.document);
  const all = useResults();
  const ladders = withLadders(all);
  const first = ladders.at(0);
  const hasCharts = all.some(({ charts }) => charts.length > 0);
  const hasBenchmarks = all.some(({ measurements, tables }) => measurements.length + tables.length > 0);
  const language = LANGUAGES[languageOf(document)].title;
  if (IS_EMBEDDED) {
    return (
      <main className="report embedded" tabIndex={0}>
        <article>
          <header>
            <h1>{titleOf(document)}</h1>
            <a className="button" href={location.pathname + location.hash} target="_blank" rel="noopener">
              <ExternalLink size={14} aria-hidden /> Open in Brazier
            </a>
          </header>
          {first ? (
            <LadderView ladder={first.speedup} look="brief" />
          ) : hasBenchmarks ? (
            <BenchmarksPanel />
          ) : (
            <ChartsPanel />
          )}
        </article>
      </main>
    );
  }
  return (
    <section className="report" aria-label="Report" tabIndex={0}>
      <article>
        <header>
          <h2>{titleOf(document)}</h2>
          <p className="muted">
            A {language} project that someone shared
            {all[0] && (
              <>
                , measured on <time>{all[0].date}</time>
              </>
            )}
            . Its code runs only if you ask, in a sandbox.
          </p>
        </header>
        {document.note && <p className="note">{document.note}</p>}
        <Actions first={first} />
        {first && (
          <LadderView ladder={first.speedup} look="report">
            <Everyone all={ladders} shown={first} />
          </LadderView>
        )}
        {hasBenchmarks && <BenchmarksPanel />}
        {hasCharts && <ChartsPanel />}
        <Copies link={async () => (await currentLinks(true)).whole} />
      </article>
    </section>
  );
}
