/** The ways in, which a first visit has beside the editor until something runs. */
import { ClipboardPaste, Cpu, type LucideIcon, Play, X } from "lucide-react";
import type { ReactNode } from "react";
import { findExample } from "../examples/find.ts";
import { run } from "../sandbox/runner.ts";
import { notifyFailure } from "../store/notices.ts";
import { newDocument, openDraft, useProject } from "../store/project.ts";
import { useRun } from "../store/run.ts";
import { showDialog, showPanel, usePreferences } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { showExample } from "./language-switch.tsx";

const PASTE_HERE = `# Paste a PyTorch script here, or drop its files or a notebook onto the page.
# Then press Run to see its kernels, or Speed it up to time its variants.
`;

function pastePyTorch(): void {
  usePreferences.setState({ exampleLanguage: "python" });
  openDraft(newDocument("Untitled", PASTE_HERE, "python"), "own");
  showPanel("editor", true);
}

async function writeKernel(): Promise<void> {
  const example = await findExample("kernels/1-vector-add");
  if (example) showExample(example);
  showPanel("editor", true);
}

interface Way {
  readonly title: string;
  readonly text: string;
  readonly icon: LucideIcon;
  perform(): unknown;
}

const WAYS: readonly Way[] = [
  {
    title: "Run nanoGPT",
    text: "Train a GPT on Shakespeare, and watch attention, compiling and float16 speed it up.",
    icon: Play,
    perform: run,
  },
  {
    title: "Paste your PyTorch",
    text: "A Python script runs unchanged. See its kernels, and what would make it faster.",
    icon: ClipboardPaste,
    perform: pastePyTorch,
  },
  {
    title: "Write a kernel",
    text: "Start from a vector add, and work up to a matrix product and flash attention.",
    icon: Cpu,
    perform: () => writeKernel().catch(notifyFailure),
  },
];

const leave = (): void => usePreferences.setState({ hasStarted: true });
const firstProject = useProject.getState();
useRun.subscribe(({ status }) => status === "running" && !usePreferences.getState().hasStarted && leave());

export function useIsFirstVisit(): boolean {
  const isNew = usePreferences((state) => !state.hasStarted);
  const isUntouched = useProject(
    ({ origin, status, document: { example } }) =>
      origin === "example" && status === "draft" && example?.replace(/\.py$/, "") === firstProject.document.example,
  );
  return isNew && isUntouched;
}

export function Start(): ReactNode {
  return (
    <aside className="start-here" aria-label="Ways to start">
      <Button label="Close the ways to start" icon={X} look="icon" onClick={leave} />
      <div>
        <h2>PyTorch, down to the kernel</h2>
        <p className="muted">
          Run a model on your own GPU, follow any line to its kernels, make it faster, and share the result. Nothing to
          install, and nothing leaves your browser.
        </p>
        {WAYS.map(({ title, text, icon: Icon, perform }) => (
          <button key={title} type="button" className="card way" onClick={() => (leave(), perform())}>
            <Icon size={20} aria-hidden />
            <strong>{title}</strong>
            <span className="muted">{text}</span>
          </button>
        ))}
        <p>
          <button type="button" className="link inline" onClick={() => showDialog("gallery")}>
            Browse the examples
          </button>{" "}
          <span className="muted">or</span>{" "}
          <button type="button" className="link inline" onClick={() => showDialog("manual")}>
            search the manual
          </button>
        </p>
      </div>
    </aside>
  );
}
