import { type DragEvent, lazy, type ReactNode, Suspense, useEffect, useLayoutEffect, useState } from "react";
import { Dialogs } from "../dialogs/index.tsx";
import { IS_EMBEDDED } from "../report/address.ts";
import { titleOf } from "../share/document.ts";
import { receiveDrop } from "../share/receive.ts";
import { useProject } from "../store/project.ts";
import { useTheme, useView } from "../store/view.ts";
import { ErrorBoundary } from "../ui/error-boundary.tsx";
import Dock from "./dock.tsx";
import { ConsentDialog, Notices, PasteDialog, SharedBanner } from "./messages.tsx";
import { PhoneLayout } from "./phone-layout.tsx";
import { useIsReport } from "./report-view.ts";
import { Start, useIsFirstVisit } from "./start.tsx";
import { StatusBar } from "./status-bar.tsx";
import { Toolbar } from "./toolbar.tsx";

const Report = lazy(() => import("../report/report.tsx"));
const GpuTest = lazy(() => import("./gpu-test.tsx"));

export function App(): ReactNode {
  const theme = useTheme();
  const narrow = useView((state) => state.narrow);
  const name = useProject((state) => titleOf(state.document));
  const id = useProject((state) => state.id);
  const testing = useView((state) => state.gpuTest === id);
  const isReport = useIsReport();
  const start = useIsFirstVisit() && <Start />;
  const panels = narrow ? (
    start || <PhoneLayout />
  ) : (
    <>
      {start}
      <Dock />
    </>
  );
  const [dropping, setDropping] = useState(false);
  useLayoutEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  useEffect(() => void (document.title = `${name} · Brazier`), [name]);

  // Tabs are dragged too, and those drags belong to the dock.
  const withFiles = (handle: (event: DragEvent) => void) => (event: DragEvent) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    handle(event);
  };
  const drop = ({ dataTransfer }: DragEvent): void => {
    setDropping(false);
    void receiveDrop(dataTransfer);
  };

  if (IS_EMBEDDED) {
    return (
      <Suspense>
        {isReport && <Report />}
        <Notices />
      </Suspense>
    );
  }
  return (
    <div className="app" onDragOverCapture={withFiles(() => setDropping(true))} onDropCapture={withFiles(drop)}>
      <Toolbar />
      {!isReport && <SharedBanner />}
      <main>
        <ErrorBoundary>
          <Suspense>{testing ? <GpuTest /> : isReport ? <Report /> : panels}</Suspense>
        </ErrorBoundary>
      </main>
      <StatusBar />
      <Notices />
      <Dialogs />
      <ConsentDialog />
      <PasteDialog />
      {dropping && (
        <div className="drop-zone" onDragLeave={() => setDropping(false)}>
          Drop to add to the project
        </div>
      )}
    </div>
  );
}
