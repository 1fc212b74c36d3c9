import { Terminal } from "lucide-react";
import { type ReactNode, useLayoutEffect, useMemo, useRef, useState } from "react";
import type { Failure } from "../../../engine/protocol/index.ts";
import { describeSite } from "../../analysis/catalog.ts";
import { withPreviews } from "../../store/console-lines.ts";
import { useInput } from "../../store/input.ts";
import { notify, notifyFailure } from "../../store/notices.ts";
import { useLanguage } from "../../store/project.ts";
import { useRun } from "../../store/run.ts";
import { Empty } from "../../ui/controls.tsx";
import { useRowWindow } from "../../ui/hooks.ts";
import { offerFile } from "../../ui/offer-file.ts";
import { SiteLink } from "../../ui/site-link.tsx";
import { InputLine } from "./input-line.tsx";

const ROW_HEIGHT = 18;
const LETTER_WIDTH = 6.9;
/** Beside the text: the padding, and the link to its line where there is room for that. */
const MARGINS = { plain: 20, linked: 120 };
const LEAST_LINKED_WIDTH = 480;

/** The first row of each line, and then the number of rows. Long lines wrap as in a terminal. */
function rowsOf(lines: readonly { text: string }[], columns: number): Uint32Array {
  const starts = new Uint32Array(lines.length + 1);
  lines.forEach(({ text }, index) => (starts[index + 1] = starts[index] + (Math.ceil(text.length / columns) || 1)));
  return starts;
}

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

function wholeText(): string {
  const { lines, previews, failure } = useRun.getState();
  const error = failure
    ? [`${failure.name}: ${failure.message}`, ...failure.trace.map((site) => `  at ${describeSite(site)}`)]
    : [];
  return [...withPreviews(lines, previews).map(({ text }) => text), ...error].join("\n");
}

async function copyConsole(): Promise<void> {
  await navigator.clipboard.writeText(wholeText());
  notify("info", "Copied all of the console.");
}

function Lines(): ReactNode {
  const [known, previews] = [useRun((run) => run.lines), useRun((run) => run.previews)];
  const lines = useMemo(() => withPreviews(known, previews), [known, previews]);
  const sites = useRun((run) => run.sites);
  const [width, setWidth] = useState(LEAST_LINKED_WIDTH);
  const hasLinks = width >= LEAST_LINKED_WIDTH;
  const columns = Math.max(10, Math.floor((width - MARGINS[hasLinks ? "linked" : "plain"]) / LETTER_WIDTH));
  const starts = useMemo(() => rowsOf(lines, columns), [lines, columns]);
  const total = starts[lines.length];
  const { attach, element, size, ...shown } = useRowWindow(total, ROW_HEIGHT);
  if (size.width > 0 && size.width !== width) setWidth(size.width);
  const first = Math.max(
    0,
    starts.findLastIndex((start) => start <= shown.first),
  );
  const end = starts.findIndex((start) => start >= shown.end);
  const following = useRef(true);
  // The text box takes some of the room.
  const isAsking = useInput(({ wanted }) => wanted.length > 0);
  useLayoutEffect(() => {
    if (following.current) element?.scrollTo({ top: element.scrollHeight });
  }, [element, starts, size, isAsking]);
  const save = (): void => offerFile("console.txt", wholeText());
  return (
    <>
      <div
        ref={attach}
        className="scroller console"
        role="log"
        aria-live="off"
        aria-label="Console output"
        tabIndex={0}
        // Only the lines in view are in the page, so the browser's own Select All would miss the rest.
        onKeyDown={(event) => {
          if (event.key !== "a" || !(event.ctrlKey || event.metaKey)) return;
          event.preventDefault();
          getSelection()?.selectAllChildren(event.currentTarget);
        }}
        onCopy={(event) => {
          if (getSelection()?.anchorNode !== event.currentTarget) return;
          event.preventDefault();
          event.clipboardData.setData("text/plain", wholeText());
        }}
        onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => {
          following.current = scrollTop + clientHeight >= scrollHeight - 2 * ROW_HEIGHT;
        }}
      >
        <div style={{ minHeight: total * ROW_HEIGHT, paddingTop: starts[first] * ROW_HEIGHT }}>
          {lines.slice(first, end).map(({ level, text, site }, index) => (
            <div key={first + index} className={`console-line ${level}`}>
              <span style={{ width: `${columns + 0.5}ch` }}>{text}</span>
              {text && hasLinks && <SiteLink site={sites[site]} />}
            </div>
          ))}
        </div>
      </div>
      <div className="console-actions">
        <button type="button" className="tiny" onClick={() => void copyConsole().catch(notifyFailure)}>
          Copy all
        </button>
        {lines.length > 100 && (
          <button type="button" className="tiny" onClick={save}>
            Save {lines.length.toLocaleString("en")} lines
          </button>
        )}
      </div>
    </>
  );
}

export default function ConsolePanel(): ReactNode {
  const failure = useRun((run) => run.failure);
  const started = useRun((run) => run.started);
  const silent = useRun((run) => run.lines.length + run.previews.length === 0);
  const isPython = useLanguage() === "python";
  const isAsking = useInput(({ wanted }) => wanted.length > 0);
  if (silent && !failure && !isAsking) {
    return (
      <Empty icon={Terminal} title="No output yet">
        <code>{isPython ? "print" : "console.log"}</code> prints tensors as PyTorch does.
      </Empty>
    );
  }
  return (
    <>
      {!silent && <Lines key={started} />}
      <InputLine />
      {failure && <FailureView failure={failure} />}
    </>
  );
}
