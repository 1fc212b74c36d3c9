/** The docked layout: which job's it is, which of its groups take room, and the commands that change it. */
import type { DockviewApi, SerializedDockview } from "dockview-react";
import { create } from "zustand";
import { PANELS } from "../panels/index.ts";
import { useProject } from "../store/project.ts";
import { readStored, writeStored } from "../store/storage.ts";
import type { PanelRequest } from "../store/view.ts";
import {
  defaultDock,
  JOB_NAMES,
  type JobName,
  JOBS,
  NARROW_INSPECT,
  NARROW_WINDOW,
  panelsOf,
  type Shares,
} from "./jobs.ts";

/** "saved" is the one layout that version 1 kept, with all the panels in it. */
export type LayoutName = JobName | "saved";

/** Inspect keeps an arrangement for each of its two forms. */
type Slot = LayoutName | "narrow inspect";

interface Arrangement {
  readonly dock: SerializedDockview;
  readonly shares: Shares;
}

interface Stored {
  readonly current?: LayoutName;
  readonly layouts: Partial<Record<Slot, Arrangement>>;
}

const KEY = "brazier.layout.2";
const FIRST_KEY = "brazier.layout.1";
const RESIZE_MILLISECONDS = 100;

function readLayouts(): Stored {
  const stored = readStored(KEY) as Stored | null;
  if (stored?.layouts) return stored;
  const first = readStored(FIRST_KEY) as SerializedDockview | null;
  return first ? { current: "saved", layouts: { saved: { dock: first, shares: {} } } } : { layouts: {} };
}

let { layouts } = readLayouts();
const namesOf = (): LayoutName[] => (layouts.saved ? [...JOB_NAMES, "saved"] : JOB_NAMES);

export const useLayout = create<{ current: LayoutName; names: readonly LayoutName[] }>(() => ({
  current: namesOf().find((name) => name === readLayouts().current) ?? "train",
  names: namesOf(),
}));

let dock: DockviewApi | undefined;
let shares: Shares = {};
let loaded: Slot = "train";
const narrowWindow = matchMedia(NARROW_WINDOW);
const slotOf = (name: LayoutName): Slot => (name === "inspect" && narrowWindow.matches ? "narrow inspect" : name);
/** While this code moves things, their sizes are not the user's choice. */
let arranging = false;
/** The user has picked a layout for this project, so its runs leave that alone. */
let isPicked = false;
/** Panels that take room though they are empty. */
const asked = new Set<string>();
let filled: ReadonlySet<string> = new Set();

function save(api: DockviewApi): void {
  if (arranging || api.hasMaximizedGroup()) return;
  const measured = (share: number | undefined, part: number, whole: number): number | undefined =>
    share && part > 0 && part < whole - 1 ? part / whole : share;
  shares = Object.fromEntries(
    Object.entries(shares).map(([id, share]) => {
      const group = api.getPanel(id)?.group.api;
      if (!group?.isVisible) return [id, share];
      const width = measured(share.width, group.width, api.width);
      return [id, { width, height: measured(share.height, group.height, api.height) }];
    }),
  );
  const { current } = useLayout.getState();
  layouts = { ...layouts, [loaded]: { dock: api.toJSON(), shares } };
  writeStored(KEY, { current, layouts } satisfies Stored);
}

function arrange(api: DockviewApi, change: () => void): void {
  arranging = true;
  try {
    change();
    for (const [id, { width, height }] of Object.entries(shares)) {
      const group = api.getPanel(id)?.group.api;
      if (group?.isVisible && width) group.setSize({ width: width * api.width });
      if (group?.isVisible && height) group.setSize({ height: height * api.height });
    }
  } finally {
    arranging = false;
  }
}

/** A run empties the panels that it is about to fill again, so none may be hidden then. */
function fit(api: DockviewApi, mayHide: boolean): void {
  const isWanted = ({ id }: { id: string }): boolean => filled.has(id) || asked.has(id);
  for (const group of api.groups) {
    const first = group.panels.find(isWanted);
    const { activePanel } = group;
    if (first && activePanel && !isWanted(activePanel) && (mayHide || !group.api.isVisible)) {
      group.model.openPanel(first, { skipSetGroupActive: true });
    }
  }
  if (api.hasMaximizedGroup()) return;
  const changed = api.groups.filter(({ api: { isVisible }, panels }) =>
    panels.some(isWanted) ? !isVisible : isVisible && mayHide,
  );
  if (changed.length > 0) arrange(api, () => changed.forEach((group) => group.api.setVisible(!group.api.isVisible)));
}

export function showFilled(panels: ReadonlySet<string>, mayHide: boolean): void {
  // Files may have come forward while the console beside it was still empty.
  const output = panels.has("console") && !filled.has("console") && !asked.has("files") && dock?.getPanel("console");
  if (output && output.group.activePanel?.id === "files")
    output.group.model.openPanel(output, { skipSetGroupActive: true });
  filled = panels;
  if (dock) fit(dock, mayHide);
}

function load(api: DockviewApi, name: LayoutName): void {
  const open = (arrangement: Arrangement): void => {
    if (!Object.keys(arrangement.dock.panels).every((id) => PANELS.some((panel) => panel.id === id)))
      throw new Error("The layout is from another release");
    ({ shares } = arrangement);
    arrange(api, () => {
      // While it clears, dockview may make a hidden column its root, and then take that one's size for its own.
      api.exitMaximizedGroup();
      for (const group of api.groups) group.api.setVisible(true);
      const { width, height } = api;
      api.fromJSON(arrangement.dock, { reuseExistingPanels: true });
      api.layout(width, height, true);
    });
    if (!api.getPanel("editor")) throw new Error("The layout has no editor");
  };
  const focused = document.activeElement;
  let current = name;
  try {
    open(layouts[slotOf(name)] as Arrangement);
  } catch {
    current = name === "saved" ? "train" : name;
    const job = slotOf(current) === "narrow inspect" ? NARROW_INSPECT : JOBS[current];
    layouts = { ...layouts, [slotOf(name)]: undefined };
    open({ dock: defaultDock(job), shares: job.shares });
  }
  loaded = slotOf(current);
  useLayout.setState({ current, names: namesOf() });
  fit(api, true);
  save(api);
  // Moving a panel takes the keyboard from it, though the user may be typing.
  if (focused instanceof HTMLElement && document.activeElement !== focused) focused.focus();
}

function switchTo(name: LayoutName): void {
  if (dock && name !== useLayout.getState().current) load(dock, name);
}

export function pickLayout(name: LayoutName): void {
  isPicked = true;
  asked.clear();
  if (name !== "saved" && !JOBS[name].leads.some((id) => filled.has(id))) asked.add(JOBS[name].leads[0]);
  switchTo(name);
  if (dock) fit(dock, true);
}

export function resetLayout(): void {
  layouts = {};
  isPicked = false;
  asked.clear();
  if (dock) load(dock, "train");
}

/** Gives the function that lets go of it. */
export function attachLayout(api: DockviewApi): () => void {
  dock = api;
  load(api, useLayout.getState().current);
  const listeners = [
    api.onDidLayoutChange(() => save(api)),
    // A tab that the user has turned to stays in front.
    api.onDidActivePanelChange(({ panel, origin }) => origin === "user" && panel && asked.add(panel.id)),
  ];
  return () => {
    for (const listener of listeners) listener.dispose();
    dock = undefined;
  };
}

export function revealPanel({ panel: id, focus, byRun }: PanelRequest): void {
  if (!dock) return;
  if (!dock.getPanel(id)) {
    const job = JOB_NAMES.find((name) => panelsOf(name).includes(id));
    if (!job || (byRun && isPicked)) return;
    isPicked ||= !byRun;
    switchTo(job);
  }
  const panel = dock.getPanel(id);
  if (!panel) return;
  if (!byRun) asked.add(id);
  fit(dock, false);
  // A tab that the user has turned to stays in front of all but an error.
  const front = panel.group.activePanel?.id ?? "";
  if (byRun && id !== "console" && asked.has(front) && filled.has(front)) return;
  if (focus) panel.api.setActive();
  // A run must not take the keyboard from the editor.
  else panel.group.model.openPanel(panel, { skipSetGroupActive: true });
}

// The dock learns its new size only after this event.
narrowWindow.addEventListener("change", () =>
  setTimeout(() => {
    const { current } = useLayout.getState();
    if (dock && slotOf(current) !== loaded) load(dock, current);
  }, RESIZE_MILLISECONDS),
);

useProject.subscribe((state, before) => {
  if (state.id === before.id) return;
  isPicked = false;
  asked.clear();
  if (useLayout.getState().current !== "saved") switchTo("train");
  if (dock) fit(dock, true);
});

export function toggleMaximized(): void {
  if (!dock) return;
  if (!dock.hasMaximizedGroup()) return dock.activePanel?.api.maximize();
  dock.exitMaximizedGroup();
  fit(dock, false);
}

export function moveActivePanel(to: "left" | "right" | "top" | "bottom" | "next"): void {
  const panel = dock?.activePanel;
  if (!dock || !panel) return;
  const groups = dock.groups.filter(({ api }) => api.isVisible);
  if (to === "next") panel.api.moveTo({ group: groups[(groups.indexOf(panel.group) + 1) % groups.length] });
  else
    panel.api.moveTo({ group: dock.addGroup({ direction: to === "top" ? "above" : to === "bottom" ? "below" : to }) });
}

export function resizeActivePanel(wider: number, taller: number): void {
  const group = dock?.activeGroup?.api;
  group?.setSize({ width: group.width + wider, height: group.height + taller });
}
