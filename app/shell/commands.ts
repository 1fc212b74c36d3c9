/** Everything that the app can do, for the command list and the keyboard. */
import { PANELS } from "../panels/index.ts";
import { exportToPyTorch, run, stop } from "../sandbox/runner.ts";
import type { Language } from "../share/document.ts";
import { receiveFiles } from "../share/receive.ts";
import { exportProject, importProject } from "../share/transfer.ts";
import { speedUp } from "../speedup/start.ts";
import { notifyFailure } from "../store/notices.ts";
import { newDocument, openDraft, updateSettings } from "../store/project.ts";
import { select } from "../store/selection.ts";
import { forgetTuning } from "../store/tuning.ts";
import { showDialog, showPanel, usePreferences } from "../store/view.ts";
import { pickFiles } from "../ui/offer-file.ts";
import { deleteFile, newFile, renameFile } from "./file-commands.ts";
import { openGpuTest } from "./gpu-test-address.ts";
import { JOB_NAMES, JOBS } from "./jobs.ts";
import { moveActivePanel, pickLayout, resetLayout, resizeActivePanel, toggleMaximized } from "./layout.ts";

export interface Command {
  readonly title: string;
  /** `Mod` is Ctrl, or ⌘ on a Mac. The last part is a `KeyboardEvent.code`. */
  readonly keys?: string;
  perform(): unknown;
}

const BLANK = {
  typescript: `import * as torch from "brazier";

const x = torch.randn([2, 3]);
console.log(x.matmul(x.t()));
`,
  python: `import torch

x = torch.randn(2, 3)
print(x @ x.T)
`,
};
const RESIZE_PIXELS = 80;

export const newProject = (language: Language): void =>
  openDraft(newDocument("Untitled", BLANK[language], language), "own");
export const pickProject = (): void => pickFiles(([file]) => void importProject(file).catch(notifyFailure), ".zip");
export const saveProjectFile = (): void => void exportProject().catch(notifyFailure);

const DEVICES = { auto: "Auto", cpu: "CPU", webgpu: "WebGPU", mps: "Apple profile" };

export const COMMANDS: readonly Command[] = [
  { title: "Run", keys: "Mod+Enter", perform: run },
  { title: "Speed it up", keys: "Mod+Alt+Enter", perform: () => speedUp() },
  { title: "Stop", keys: "Mod+Shift+Enter", perform: stop },
  { title: "Share", keys: "Mod+KeyS", perform: () => showDialog("share") },
  { title: "Examples", keys: "Mod+KeyE", perform: () => showDialog("gallery") },
  { title: "Projects", keys: "Mod+KeyO", perform: () => showDialog("projects") },
  { title: "Settings", keys: "Mod+Comma", perform: () => showDialog("settings") },
  { title: "Commands", keys: "Mod+KeyK", perform: () => showDialog("commands") },
  { title: "New project", perform: () => newProject("typescript") },
  { title: "New Python project", perform: () => newProject("python") },
  { title: "Import a project file", perform: pickProject },
  { title: "Export the project as a file", perform: saveProjectFile },
  { title: "Export to PyTorch", perform: exportToPyTorch },
  { title: "Add data files", perform: () => pickFiles((files) => void receiveFiles(files)) },
  { title: "New source file", perform: newFile },
  { title: "Rename the source file", perform: renameFile },
  { title: "Delete the source file", perform: deleteFile },
  ...(["auto", "cpu", "webgpu", "mps"] as const).map((device) => ({
    title: `Device: ${DEVICES[device]}`,
    perform: () => updateSettings({ device }),
  })),
  ...(["auto", "tiny", "small", "large"] as const).map((size) => ({
    title: `Size: ${size}`,
    perform: () => updateSettings({ size }),
  })),
  ...(["system", "light", "dark"] as const).map((theme) => ({
    title: `Theme: ${theme}`,
    perform: () => usePreferences.setState({ theme }),
  })),
  { title: "Open the manual", perform: () => showDialog("manual") },
  { title: "Toggle run on edit", perform: () => usePreferences.setState((state) => ({ runOnEdit: !state.runOnEdit })) },
  {
    title: "Toggle shapes and times in the editor",
    perform: () => usePreferences.setState((state) => ({ inlineMarks: !state.inlineMarks })),
  },
  { title: "Test this GPU", perform: openGpuTest },
  { title: "Forget tuned kernels", perform: forgetTuning },
  { title: "Clear the selection", perform: () => select(null) },
  ...PANELS.map(({ id, title }, index) => ({
    title: `Go to ${title}`,
    keys: index < 10 ? `Alt+Shift+Digit${(index + 1) % 10}` : undefined,
    perform: () => showPanel(id, true),
  })),
  ...JOB_NAMES.map((job) => ({
    title: `Layout: ${JOBS[job].title}`,
    keys: `Alt+Shift+Key${JOBS[job].title[0]}`,
    perform: () => pickLayout(job),
  })),
  { title: "Maximize or restore the panel", keys: "Alt+Shift+KeyM", perform: toggleMaximized },
  ...(["left", "right", "top", "bottom"] as const).map((side) => ({
    title: `Move the panel to the ${side}`,
    perform: () => moveActivePanel(side),
  })),
  { title: "Move the panel to the next group", perform: () => moveActivePanel("next") },
  { title: "Make the panel wider", perform: () => resizeActivePanel(RESIZE_PIXELS, 0) },
  { title: "Make the panel narrower", perform: () => resizeActivePanel(-RESIZE_PIXELS, 0) },
  { title: "Make the panel taller", perform: () => resizeActivePanel(0, RESIZE_PIXELS) },
  { title: "Make the panel shorter", perform: () => resizeActivePanel(0, -RESIZE_PIXELS) },
  { title: "Reset the layout", perform: resetLayout },
];

const IS_MAC = /Mac|iP/.test(navigator.platform);

export const describeKeys = (keys: string): string =>
  keys
    .replace("Mod", IS_MAC ? "⌘" : "Ctrl")
    .replace(/Key|Digit/, "")
    .replace("Comma", ",");

/** Listens in the capture phase, ahead of the editor's own keys. */
export function installShortcuts(): void {
  const onKeyDown = (event: KeyboardEvent): void => {
    // Letters follow the keyboard's layout where it has Latin ones.
    const code = /^[a-z]$/i.test(event.key)
      ? `Key${event.key.toUpperCase()}`
      : event.code.replace("NumpadEnter", "Enter");
    const parts = [
      (IS_MAC ? event.metaKey : event.ctrlKey) && "Mod",
      event.altKey && "Alt",
      event.shiftKey && "Shift",
      code,
    ];
    const command = COMMANDS.find(({ keys }) => keys === parts.filter(Boolean).join("+"));
    if (!command) return;
    event.preventDefault();
    event.stopPropagation();
    command.perform();
  };
  window.addEventListener("keydown", onKeyDown, { capture: true });
}
