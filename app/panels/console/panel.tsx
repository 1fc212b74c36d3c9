import { Terminal } from "lucide-react";
import { type ReactNode, useLayoutEffect, useRef } from "react";
import type { Failure } from "../../../engine/protocol/index.ts";
import { useRun } from "../../store/run.ts";
import { Empty } from "../../ui/controls.tsx";
import { useRowWindow } from "../../ui/hooks.ts";
import { offerFile } from "../../ui/offer-file.ts";
import { SiteLink } from "../../ui/site-link.tsx";

const ROW_HEIGHT = 18;

function FailureView({ failure }: { failure: Failure }): ReactNode {
  return (
    <div className="failure" role="alert" tabIndex={0}>
      <strong>{failure.name}:</strong> {failure.message}
      <div className="trace">
        {failure.trace.map((site, index) => (
          <SiteLink key={index} site={site} />
        ))}
      </div>
    </div>
  );
}

function Lines(): ReactNode {
  const lines = useRun((run) => run.lines);
  const sites = useRun((run) => run.sites);
  const { attach, element, first, end } = useRowWindow(lines.length, ROW_HEIGHT);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) element?.scrollTo({ top: element.scrollHeight });
  }, [element, lines]);
  const save = (): void => offerFile("console.txt", lines.map(({ text }) => text).join("\n"));
  return (
    <>
      <div
        ref={attach}
        className="scroller console"
        role="log"
        aria-live="off"
        aria-label="Console output"
        tabIndex={0}
        onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => {
          following.current = scrollTop + clientHeight >= scrollHeight - 2 * ROW_HEIGHT;
        }}
      >
        <div style={{ height: lines.length * ROW_HEIGHT, paddingTop: first * ROW_HEIGHT }}>
          {lines.slice(first, end).map(({ level, text, site }, index) => (
            <div key={first + index} className={`console-line ${level}`}>
              <span>{text}</span>
              {text && <SiteLink site={sites[site]} />}
            </div>
          ))}
        </div>
      </div>
      {lines.length > 100 && (
        <button type="button" className="tiny console-save" onClick={save}>
          Save {lines.length.toLocaleString("en")} lines
        </button>
      )}
    </>
  );
}

export default function ConsolePanel(): ReactNode {
  const failure = useRun((run) => run.failure);
  const started = useRun((run) => run.started);
  const silent = useRun((run) => run.lines.length === 0);
  if (silent && !failure) {
    return (
      <Empty icon={Terminal} title="No output yet">
        <code>console.log</code> prints tensors as PyTorch does.
      </Empty>
    );
  }
  return (
    <>
      {!silent && <Lines key={started} />}
      {failure && <FailureView failure={failure} />}
    </>
  );
}
