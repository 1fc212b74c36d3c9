import { Play, X } from "lucide-react";
import type { ReactNode } from "react";
import { run } from "../sandbox/runner.ts";
import { useConsent } from "../store/consent.ts";
import { dismiss, type Notice, notifyFailure, useNotices } from "../store/notices.ts";
import { keepProject, newDocument, openDraft, useProject } from "../store/project.ts";
import { useRun } from "../store/run.ts";
import { showPanel, useView } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { Dialog } from "../ui/dialog.tsx";
import { clip, plural } from "../ui/format.ts";

export function SharedBanner(): ReactNode {
  const shared = useProject((state) => state.origin === "shared");
  const idle = useRun((state) => state.status === "idle");
  const edits = useProject((state) => state.document.edits.length);
  if (!shared || !idle) return null;
  return (
    <section className="banner" aria-label="Shared project">
      <p>
        <strong>Someone shared this project.</strong> Its code has not run, and your own projects are untouched.{" "}
        {edits > 0 && (
          <button type="button" className="link inline" onClick={() => showPanel("race")}>
            See its {plural(edits, "edited kernel")}
          </button>
        )}
      </p>
      <Button label="Run on my device" icon={Play} look="primary" onClick={() => void run()} />
    </section>
  );
}

async function act(notice: Notice): Promise<void> {
  dismiss(notice);
  await notice.action?.perform();
}

export function Notices(): ReactNode {
  const notices = useNotices((state) => state.notices);
  return (
    <div className="notices">
      {notices.map((notice) => (
        <div
          key={notice.text}
          className={`notice notice-${notice.level}`}
          role={notice.level === "error" ? "alert" : "status"}
        >
          <p>{notice.text}</p>
          {notice.action && (
            <Button label={notice.action.label} onClick={() => void act(notice).catch(notifyFailure)} />
          )}
          <Button label="Dismiss" icon={X} look="icon" onClick={() => dismiss(notice)} />
        </div>
      ))}
    </div>
  );
}

export function ConsentDialog(): ReactNode {
  const question = useConsent((state) => state.questions.at(0));
  if (!question) return null;
  const { host, href } = question.url;
  const actions = (
    <div className="actions">
      <Button label="Deny" onClick={() => question.answer(false)} />
      <Button label="Allow" look="primary" onClick={() => question.answer(true)} />
    </div>
  );
  if (question.wanted !== undefined) {
    return (
      <Dialog key={question.wanted} title="Install this package from PyPI?" onClose={() => question.answer(false)}>
        <p>
          The script needs <strong>{clip(question.wanted, 100)}</strong>, which is not a file of the project.
        </p>
        <p className="muted">
          Anyone can publish a package on PyPI. This one, and those that it needs, would run in the script's sandbox. If
          you allow it, this project may download them until you close the tab.
        </p>
        {actions}
      </Dialog>
    );
  }
  return (
    <Dialog key={href} title="Allow this download?" onClose={() => question.answer(false)}>
      <p>
        The script asks for a file from <strong>{host}</strong>:
      </p>
      <code className="address">{clip(href, 400)}</code>
      <p className="muted">
        No cookies are sent. The host learns your IP address, and whatever the script puts in the URL. If you allow it,
        this project may use the host until you close the tab.
      </p>
      {actions}
    </Dialog>
  );
}

/** Python that was pasted into a TypeScript project waits here. */
export function PasteDialog(): ReactNode {
  const paste = useView((state) => state.pastedPython);
  if (!paste) return null;
  const closing = (action?: () => void) => (): void => {
    useView.setState({ pastedPython: null });
    action?.();
  };
  const open = (): void => {
    const { settings } = useProject.getState().document;
    openDraft({ ...newDocument("Untitled", paste.text, "python"), settings }, "own");
    keepProject();
  };
  return (
    <Dialog title="This looks like Python" onClose={closing()}>
      <p>The open project is in TypeScript. PyTorch scripts run unchanged in a Python project.</p>
      <div className="actions start">
        <Button label="Open as a Python project" look="primary" onClick={closing(open)} />
        <Button label="Paste it here" onClick={closing(paste.insert)} />
      </div>
    </Dialog>
  );
}
