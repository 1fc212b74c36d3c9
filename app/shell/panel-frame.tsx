import { type ComponentType, type ReactNode, useEffect, useState } from "react";
import type { Panel } from "../panels/index.ts";
import { ErrorBoundary } from "../ui/error-boundary.tsx";

/** React's `lazy` would hold each panel back for up to 300 ms after its code has come. */
function LoadedPanel({ panel }: { panel: Panel }): ReactNode {
  const [loaded, setLoaded] = useState<{ default: ComponentType } | { error: unknown }>();
  useEffect(() => void panel.load().then(setLoaded, (error: unknown) => setLoaded({ error })), [panel]);
  if (!loaded) return <div className="empty muted">Loading…</div>;
  if ("error" in loaded) throw loaded.error;
  return <loaded.default />;
}

/** A panel's code is fetched when it is first shown. From then on it keeps its state. */
export function PanelFrame({ panel, visible }: { panel: Panel; visible: boolean }): ReactNode {
  const [seen, setSeen] = useState(visible);
  if (visible && !seen) setSeen(true);
  if (!seen) return null;
  return (
    <div className="panel" data-panel={panel.id} hidden={!visible} tabIndex={-1}>
      <ErrorBoundary>
        <LoadedPanel panel={panel} />
      </ErrorBoundary>
    </div>
  );
}

/** Moves the keyboard into a panel, once it has been drawn. */
export function focusPanel(id: string): void {
  requestAnimationFrame(() => {
    const panel = document.querySelector<HTMLElement>(`[data-panel="${id}"]`);
    (panel?.querySelector<HTMLElement>("[data-testid=source] [role=textbox]") ?? panel)?.focus();
  });
}
