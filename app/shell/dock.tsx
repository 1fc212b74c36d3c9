import {
  type DockviewApi,
  DockviewReact,
  type IDockviewHeaderActionsProps,
  type IDockviewPanelHeaderProps,
  type IDockviewPanelProps,
} from "dockview-react";
import "dockview-react/dist/styles/dockview.css";
import { Maximize2, Minimize2 } from "lucide-react";
import { createContext, type ReactNode, use, useEffect, useState } from "react";
import { PANELS } from "../panels/index.ts";
import { useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { useTheme, useView } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { useFilled } from "./filled.ts";
import { attachLayout, revealPanel, showFilled, toggleMaximized } from "./layout.ts";
import { focusPanel, PanelFrame } from "./panel-frame.tsx";

const Filled = createContext<ReadonlySet<string>>(new Set());

function DockedPanel({ api }: IDockviewPanelProps): ReactNode {
  const [visible, setVisible] = useState(api.isVisible);
  useEffect(() => {
    const listener = api.onDidVisibilityChange(({ isVisible }) => setVisible(isVisible));
    return () => listener.dispose();
  }, [api]);
  const panel = PANELS.find(({ id }) => id === api.id);
  return panel && <PanelFrame panel={panel} visible={visible} />;
}

function Tab({ api }: IDockviewPanelHeaderProps): ReactNode {
  const panel = PANELS.find(({ id }) => id === api.id);
  return (
    <span className="tab" data-empty={!use(Filled).has(api.id)}>
      {panel && <panel.icon size={14} aria-hidden />}
      {api.title}
    </span>
  );
}

function GroupActions({ api, containerApi, activePanel }: IDockviewHeaderActionsProps): ReactNode {
  const [maximized, setMaximized] = useState(api.isMaximized());
  useEffect(() => {
    const listener = containerApi.onDidMaximizedGroupChange(() => setMaximized(api.isMaximized()));
    return () => listener.dispose();
  }, [api, containerApi]);
  const toggle = (): void => {
    api.setActive();
    toggleMaximized();
  };
  return (
    <Button
      label={`${maximized ? "Restore" : "Maximize"} ${activePanel?.title ?? ""}`}
      icon={maximized ? Minimize2 : Maximize2}
      look="icon"
      onClick={toggle}
    />
  );
}

const COMPONENTS = { panel: DockedPanel };
const THEMES = {
  light: { name: "light", className: "dockview-theme-light brazier-dock", colorScheme: "light" },
  dark: { name: "dark", className: "dockview-theme-dark brazier-dock", colorScheme: "dark" },
} as const;

export default function Dock(): ReactNode {
  const [api, setApi] = useState<DockviewApi>();
  const request = useView((state) => state.request);
  const filled = useFilled();
  const isClimbing = useSpeedup((state) => state.activity !== null);
  const running = useRun((run) => run.status === "running") || isClimbing;
  useEffect(() => showFilled(filled, !running), [filled, running]);
  useEffect(() => api && attachLayout(api), [api]);
  useEffect(() => {
    if (!api || !request) return;
    revealPanel(request);
    if (request.focus) focusPanel(request.panel);
  }, [api, request]);
  return (
    <Filled value={filled}>
      <DockviewReact
        theme={THEMES[useTheme()]}
        components={COMPONENTS}
        defaultTabComponent={Tab}
        rightHeaderActionsComponent={GroupActions}
        disableFloatingGroups
        onReady={(event) => setApi(event.api)}
      />
    </Filled>
  );
}
