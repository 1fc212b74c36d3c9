import { Copy, Download } from "lucide-react";
import { lazy, type ReactNode, Suspense, useEffect, useState } from "react";
import { MAX_NOTE_LENGTH } from "../share/document.ts";
import { CHAT_LIMITS, MAX_LINK_LENGTH } from "../share/link.ts";
import { currentLinks, exportProject, type Links } from "../share/transfer.ts";
import { useDataFiles } from "../store/data-files.ts";
import { notifyFailure } from "../store/notices.ts";
import { updateProject, useProject } from "../store/project.ts";
import { useOwnPictures, useResults } from "../store/results.ts";
import { useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { Button, Check } from "../ui/controls.tsx";
import { plural } from "../ui/format.ts";

const Copies = lazy(() => import("../report/copies.tsx"));

const STALE_COPY = "The link has changed. Your clipboard still holds the earlier one.";
const NOT_COPIED = "The browser would not copy it: select the link and copy it yourself.";
const UNFINISHED = { running: "is still going", stopped: "was stopped", failed: "failed" };

function LeftOut(): ReactNode {
  const dataFiles = useDataFiles((state) => state.files.length);
  const pictures = useOwnPictures().length;
  const plans = useRun((run) => run.plans.length);
  const drawn = [pictures > 0 && plural(pictures, "picture"), plans > 0 && plural(plans, "sharding plan")]
    .filter(Boolean)
    .join(" and ");
  return (
    <>
      {dataFiles > 0 && ` It leaves out the ${plural(dataFiles, "data file")}, which a project file includes.`}
      {drawn && ` To see the ${drawn}, a reader must run the script.`}
    </>
  );
}

function Length({ link }: { link: string }): ReactNode {
  const passed = CHAT_LIMITS.findLast(([limit]) => link.length > limit);
  if (!passed) return null;
  return (
    <p className="caution">
      At {plural(link.length, "character")} it is too long for {passed[1]}, where a message holds{" "}
      {passed[0].toLocaleString("en")}.
    </p>
  );
}

export default function Share(): ReactNode {
  const [withResults, setWithResults] = useState(true);
  const [wantsShort, setWantsShort] = useState(false);
  const [links, setLinks] = useState<Links>();
  const [copy, setCopy] = useState<{ link: string; done: boolean }>();
  const status = useRun((run) => run.status);
  const ladder = useSpeedup((state) => state.ladder);
  const { name, note } = useProject((state) => state.document);
  const unfinished = useResults().find(({ own }) => own)?.unfinished;
  useEffect(() => {
    let wanted = true;
    currentLinks(withResults).then((made) => wanted && setLinks(made), notifyFailure);
    return () => void (wanted = false);
  }, [withResults, status, ladder, name, note]);
  /** Undefined while it is made, and null if the project is too large. */
  const link = (wantsShort && links?.short) || links?.whole;
  const write = async (text: string): Promise<void> => {
    try {
      await navigator.clipboard.writeText(text);
      setCopy({ link: text, done: true });
    } catch {
      setCopy({ link: text, done: false });
    }
  };
  return (
    <>
      {link === null ? (
        <p role="alert">
          This project is too large for a link, which holds {MAX_LINK_LENGTH.toLocaleString("en")} characters. Share it
          as a file.
        </p>
      ) : (
        <>
          <input aria-label="Link" readOnly value={link ?? ""} onFocus={(event) => event.target.select()} />
          <p className="muted">
            The link itself holds the code, the settings, your edited kernels and the selection. Nothing goes to a
            server.
            <LeftOut />
          </p>
          <Length link={link ?? ""} />
        </>
      )}
      <label className="field">
        Title
        <input value={name} maxLength={300} onChange={(event) => updateProject({ name: event.target.value })} />
      </label>
      <label className="field">
        A note for the reader
        <textarea
          value={note ?? ""}
          rows={2}
          maxLength={MAX_NOTE_LENGTH}
          onChange={(event) => updateProject({ note: event.target.value || undefined })}
        />
      </label>
      {withResults && unfinished && (
        <p className="caution">The run {UNFINISHED[unfinished]}, so its results are marked as incomplete.</p>
      )}
      <Check
        label="Include charts and benchmarks, with the name of my device"
        value={withResults}
        onChange={setWithResults}
      />
      {links?.short && (
        <Check
          label={`Short form, of ${plural(links.short.length, "character")}: the example's name in place of its code`}
          value={wantsShort}
          onChange={setWantsShort}
        />
      )}
      {wantsShort && (
        <p className="muted">If a later release changes the example, your edits open beside it and not in it.</p>
      )}
      <Suspense>{withResults && link && <Copies link={async () => link} />}</Suspense>
      <div className="actions">
        <span className="spacer muted" role="status">
          {copy && (!copy.done ? NOT_COPIED : copy.link === link ? "Copied." : STALE_COPY)}
        </span>
        <Button
          label="Project file"
          icon={Download}
          look={link === null ? "primary" : "plain"}
          onClick={() => void exportProject(withResults).catch(notifyFailure)}
        />
        {link !== null && (
          <Button
            label="Copy link"
            icon={Copy}
            look="primary"
            disabled={!link}
            onClick={() => void write(link ?? "")}
          />
        )}
      </div>
    </>
  );
}
