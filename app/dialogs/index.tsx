import { type ComponentType, lazy, type ReactNode, Suspense } from "react";
import { type DialogName, showDialog, useView } from "../store/view.ts";
import { Dialog } from "../ui/dialog.tsx";
import { ErrorBoundary } from "../ui/error-boundary.tsx";
import Commands from "./commands.tsx";
import Projects from "./projects.tsx";
import Settings from "./settings.tsx";
import Share from "./share.tsx";

const DIALOGS: Readonly<Record<DialogName, readonly [string, ComponentType]>> = {
  gallery: ["Examples", lazy(() => import("./gallery.tsx"))],
  manual: ["Manual", lazy(() => import("../manual/manual.tsx"))],
  projects: ["Projects", Projects],
  share: ["Share", Share],
  settings: ["Settings", Settings],
  commands: ["Commands", Commands],
};

export function Dialogs(): ReactNode {
  const name = useView((state) => state.dialog);
  if (!name) return null;
  const [title, Content] = DIALOGS[name];
  // Suspense is outside, so that the dialog opens with its content there to take the focus.
  return (
    <Suspense>
      <Dialog key={name} title={title} wide={name === "gallery"} onClose={() => showDialog(null)}>
        <ErrorBoundary>
          <Content />
        </ErrorBoundary>
      </Dialog>
    </Suspense>
  );
}
