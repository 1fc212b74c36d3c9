import type { ReactNode } from "react";
import type { Site } from "../../engine/protocol/index.ts";
import { describeSite } from "../analysis/catalog.ts";
import { select } from "../store/selection.ts";
import { showPanel } from "../store/view.ts";

/** A source line's name, which leads to that line. */
export function SiteLink({ site }: { site: Site | undefined }): ReactNode {
  if (!site?.line) return null;
  const follow = (): void => {
    select({ kind: "line", ...site });
    showPanel("editor");
  };
  return (
    <button type="button" className="link" onClick={follow}>
      {describeSite(site)}
    </button>
  );
}
