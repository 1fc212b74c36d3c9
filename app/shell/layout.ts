/** The docked layout: its default, its saved form and the commands that change it. */
import type { AddPanelPositionOptions, DockviewApi, SerializedDockview } from "dockview-react";
import { type Home, PANELS } from "../panels/index.ts";
import { readStored, writeStored } from "../store/storage.ts";

const KEY = "brazier.layout.1";

/** In the order in which they are split off. */
const HOMES: Readonly<Record<Home, AddPanelPositionOptions | undefined>> = {
  source: undefined,
  results: { referencePanel: "editor", direction: "right" },
  output: { referencePanel: "editor", direction: "below" },
  graph: { referencePanel: "charts", direction: "below" },
  code: { referencePanel: "graph", direction: "right" },
};

let dock: DockviewApi | undefined;

function addMissingPanels(api: DockviewApi): void {
  for (const [home, place] of Object.entries(HOMES)) {
    const members = PANELS.filter((panel) => panel.home === home);
    for (const { id, title } of members.filter((panel) => !api.getPanel(panel.id))) {
      const sibling = members.find((panel) => api.getPanel(panel.id));
      const position = sibling ? { referencePanel: sibling.id } : place;
      api.addPanel({ id, title, component: "panel", position, inactive: sibling !== undefined });
    }
  }
}

export function resetLayout(): void {
  if (!dock) return;
  const { width, height } = dock;
  dock.clear();
  addMissingPanels(dock);
  dock.getPanel("editor")?.group.api.setSize({ width: width * 0.44, height: height * 0.79 });
  dock.getPanel("charts")?.group.api.setSize({ height: height * 0.35 });
  dock.getPanel("graph")?.group.api.setSize({ width: width * 0.225 });
  dock.getPanel("editor")?.api.setActive();
}

/** Gives the function that lets go of it. */
export function attachLayout(api: DockviewApi): () => void {
  dock = api;
  try {
    const saved = readStored(KEY) as SerializedDockview;
    if (!Object.keys(saved.panels).every((id) => PANELS.some((panel) => panel.id === id))) throw new Error("stale");
    api.fromJSON(saved);
    addMissingPanels(api);
  } catch {
    resetLayout();
  }
  const listener = api.onDidLayoutChange(() => writeStored(KEY, api.toJSON()));
  return () => {
    listener.dispose();
    dock = undefined;
  };
}

export function revealPanel(id: string, activate: boolean): void {
  const panel = dock?.getPanel(id);
  if (!panel) return;
  if (activate) panel.api.setActive();
  // A run must not take the keyboard from the editor.
  else panel.group.model.openPanel(panel, { skipSetGroupActive: true });
}

export function toggleMaximized(): void {
  if (dock?.hasMaximizedGroup()) dock.exitMaximizedGroup();
  else dock?.activePanel?.api.maximize();
}

export function moveActivePanel(to: "left" | "right" | "top" | "bottom" | "next"): void {
  const panel = dock?.activePanel;
  if (!dock || !panel) return;
  const { groups } = dock;
  if (to === "next") panel.api.moveTo({ group: groups[(groups.indexOf(panel.group) + 1) % groups.length] });
  else
    panel.api.moveTo({ group: dock.addGroup({ direction: to === "top" ? "above" : to === "bottom" ? "below" : to }) });
}

export function resizeActivePanel(wider: number, taller: number): void {
  const group = dock?.activeGroup?.api;
  group?.setSize({ width: group.width + wider, height: group.height + taller });
}
