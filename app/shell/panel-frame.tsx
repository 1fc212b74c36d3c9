import { type ReactNode, Suspense, useState } from "react";
import type { Panel } from "../panels/index.ts";
import { ErrorBoundary } from "../ui/error-boundary.tsx";

/** A panel's code is fetched when it is first shown. From then on it keeps its state. */
export function PanelFrame({
  panel: { id, component: Content },
  visible,
}: {
  panel: Panel;
  visible: boolean;
}): ReactNode {
  const [seen, setSeen] = useState(visible);
  if (visible && !seen) setSeen(true);
  if (!seen) return null;
  return (
    <div className="panel" data-panel={id} hidden={!visible} tabIndex={-1}>
      <ErrorBoundary>
        <Suspense fallback={<div className="empty muted">Loading…</div>}>
          <Content />
        </Suspense>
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
