/** The registry of panels. A panel is a folder whose `panel.tsx` has a default export, and one line here. */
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
} from "lucide-react";
import type { ComponentType } from "react";

/** The places of the default layout. */
export type Home = "source" | "output" | "results" | "graph" | "code";

export interface Panel {
  /** Saved layouts hold it, so it never changes. */
  readonly id: string;
  readonly title: string;
  readonly icon: LucideIcon;
  readonly home: Home;
  load(): Promise<{ default: ComponentType }>;
}

function panel(title: string, icon: LucideIcon, home: Home, load: Panel["load"]): Panel {
  return { id: title.toLowerCase(), title, icon, home, load };
}

export const PANELS: readonly Panel[] = [
  panel("Editor", Code, "source", () => import("./editor/panel.tsx")),
  panel("Console", Terminal, "output", () => import("./console/panel.tsx")),
  panel("Charts", ChartLine, "results", () => import("./charts/panel.tsx")),
  panel("Graph", Network, "graph", () => import("./graph/panel.tsx")),
  panel("Kernels", Cpu, "code", () => import("./kernels/panel.tsx")),
  panel("Benchmarks", Gauge, "results", () => import("./benchmarks/panel.tsx")),
  panel("Profile", Activity, "results", () => import("./profile/panel.tsx")),
  panel("Compare", Columns2, "code", () => import("./compare/panel.tsx")),
  panel("Files", Folder, "output", () => import("./files/panel.tsx")),
  panel("Race", Flag, "code", () => import("./race/panel.tsx")),
  panel("Distributed", Boxes, "results", () => import("./distributed/panel.tsx")),
];
