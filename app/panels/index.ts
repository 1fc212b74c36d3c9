/** The registry of panels. A panel is a folder whose `panel.tsx` has a default export, one line here, and a place in a job. */
import {
  Activity,
  Boxes,
  ChartLine,
  Code,
  Columns2,
  Cpu,
  Flag,
  Folder,
  Gauge,
  type LucideIcon,
  Network,
  Terminal,
  Zap,
} from "lucide-react";
import type { ComponentType } from "react";

export interface Panel {
  /** Saved layouts hold it, so it never changes. */
  readonly id: string;
  readonly title: string;
  readonly icon: LucideIcon;
  load(): Promise<{ default: ComponentType }>;
}

function panel(title: string, icon: LucideIcon, load: Panel["load"]): Panel {
  return { id: title.toLowerCase(), title, icon, load };
}

export const PANELS: readonly Panel[] = [
  panel("Editor", Code, () => import("./editor/panel.tsx")),
  panel("Console", Terminal, () => import("./console/panel.tsx")),
  panel("Charts", ChartLine, () => import("./charts/panel.tsx")),
  panel("Graph", Network, () => import("./graph/panel.tsx")),
  panel("Kernels", Cpu, () => import("./kernels/panel.tsx")),
  panel("Benchmarks", Gauge, () => import("./benchmarks/panel.tsx")),
  panel("Profile", Activity, () => import("./profile/panel.tsx")),
  panel("Compare", Columns2, () => import("./compare/panel.tsx")),
  panel("Files", Folder, () => import("./files/panel.tsx")),
  panel("Race", Flag, () => import("./race/panel.tsx")),
  panel("Distributed", Boxes, () => import("./distributed/panel.tsx")),
  panel("Speedup", Zap, () => import("./speedup/panel.tsx")),
];
