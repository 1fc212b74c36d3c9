import {
  BookOpen,
  ChevronDown,
  CircleHelp,
  Command,
  Moon,
  Play,
  Settings,
  Share2,
  Square,
  Sun,
  Zap,
} from "lucide-react";
import type { ReactNode } from "react";
import { run, stop } from "../sandbox/runner.ts";
import { titleOf } from "../share/document.ts";
import { speedUp } from "../speedup/start.ts";
import { useProject } from "../store/project.ts";
import { useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { showDialog, usePreferences, useTheme } from "../store/view.ts";
import { Button } from "../ui/controls.tsx";
import { useIsReport } from "./report-view.ts";
import { describeKeys } from "./commands.ts";
import { DevicePicker } from "./device-picker.tsx";
import { LayoutSwitch } from "./layout-switch.tsx";

export function Toolbar(): ReactNode {
  const name = useProject((state) => titleOf(state.document));
  const isClimbing = useSpeedup((state) => state.activity !== null);
  const running = useRun((state) => state.status === "running") || isClimbing;
  const isReport = useIsReport();
  const other = useTheme() === "dark" ? "light" : "dark";
  return (
    <header className="toolbar">
      <h1>
        <img src="./icon.svg" alt="" width={22} height={22} />
        <span>Brazier</span>
      </h1>
      <button
        type="button"
        className="button project-name"
        aria-label={`Projects: ${name}`}
        onClick={() => showDialog("projects")}
      >
        <span>{name}</span>
        <ChevronDown size={14} aria-hidden />
      </button>
      <Button label="Examples" icon={BookOpen} look="responsive" onClick={() => showDialog("gallery")} />
      <span className="divider" />
      <Button
        label="Run"
        title={`Run (${describeKeys("Mod+Enter")})`}
        icon={Play}
        look="primary"
        onClick={() => void run()}
      />
      <Button
        label="Speed it up"
        title={`Time the script's variants (${describeKeys("Mod+Alt+Enter")})`}
        icon={Zap}
        look="responsive"
        onClick={() => void speedUp()}
      />
      <Button
        label="Stop"
        title={`Stop (${describeKeys("Mod+Shift+Enter")})`}
        icon={Square}
        look="responsive"
        disabled={!running}
        onClick={stop}
      />
      <span className="wide-only">
        <DevicePicker />
      </span>
      <span className="spacer wide-only" />
      {!isReport && (
        <span className="wide-only">
          <LayoutSwitch />
        </span>
      )}
      <Button label="Share" icon={Share2} look="responsive" onClick={() => showDialog("share")} />
      <span className="wide-only">
        <Button
          label="Commands"
          title={`Commands (${describeKeys("Mod+K")})`}
          icon={Command}
          look="icon"
          onClick={() => showDialog("commands")}
        />
        <Button label="Manual" icon={CircleHelp} look="icon" onClick={() => showDialog("manual")} />
        <Button
          label={`Use the ${other} theme`}
          icon={other === "dark" ? Moon : Sun}
          look="icon"
          onClick={() => usePreferences.setState({ theme: other })}
        />
      </span>
      <Button label="Settings" icon={Settings} look="icon" onClick={() => showDialog("settings")} />
    </header>
  );
}
