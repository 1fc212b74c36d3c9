/** How the app looks, apart from what it shows. */
import { z } from "zod";
import { create } from "zustand";
import { readStored, writeStored } from "./storage.ts";

const KEY = "brazier.preferences";
const preferences = z.object({
  theme: z.enum(["system", "light", "dark"]).catch("system"),
  runOnEdit: z.boolean().catch(false),
  inlineMarks: z.boolean().catch(true),
  /** The ways to start have been seen. */
  hasStarted: z.boolean().catch(false),
  exampleLanguage: z.enum(["typescript", "python"]).catch("typescript"),
});
type Preferences = z.infer<typeof preferences>;

export const usePreferences = create<Preferences>(() => preferences.parse({ ...(readStored(KEY) as object) }));
usePreferences.subscribe((state) => writeStored(KEY, state));

export type DialogName = "gallery" | "projects" | "share" | "commands" | "settings" | "manual";

export interface PanelRequest {
  readonly panel: string;
  readonly focus?: boolean;
  /** A run asks, which must not take the user from a layout that they picked. */
  readonly byRun?: boolean;
}

interface ViewState {
  readonly dialog: DialogName | null;
  /** The panel that was last asked for. Each request is a new object. */
  readonly request: PanelRequest | null;
  /** The draft that is shown as the "test this GPU" page, in place of the panels. */
  readonly gpuTest: string | null;
  /** The project that is shown as a report, in place of the panels. */
  readonly report: string | null;
  /** The name of the active file is being edited. */
  readonly renaming: boolean;
  /** Text that has not been pasted yet, since it looks like Python. */
  readonly pastedPython: { readonly text: string; insert(): void } | null;
  readonly systemDark: boolean;
  readonly narrow: boolean;
}

const darkQuery = matchMedia("(prefers-color-scheme: dark)");
const narrowQuery = matchMedia("(max-width: 820px), (max-height: 500px)");
const media = (): Pick<ViewState, "systemDark" | "narrow"> => ({
  systemDark: darkQuery.matches,
  narrow: narrowQuery.matches,
});

export const useView = create<ViewState>(() => ({
  dialog: null,
  request: null,
  gpuTest: null,
  report: null,
  renaming: false,
  pastedPython: null,
  ...media(),
}));
for (const query of [darkQuery, narrowQuery]) query.addEventListener("change", () => useView.setState(media()));

export const showDialog = (dialog: DialogName | null): void => useView.setState({ dialog });
export const showPanel = (panel: string, focus = false): void =>
  useView.setState({ request: { panel, focus }, ...(focus && { report: null }) });
export const bringForward = (panel: string): void => useView.setState({ request: { panel, byRun: true } });

export function useTheme(): "light" | "dark" {
  const theme = usePreferences((state) => state.theme);
  const systemDark = useView((state) => state.systemDark);
  if (theme !== "system") return theme;
  return systemDark ? "dark" : "light";
}
