import { create } from "zustand";
import { buildCatalog } from "../analysis/catalog.ts";
import { type Focus, focusOf } from "../analysis/focus.ts";
import { memoizeLast } from "../analysis/memoize.ts";
import { mapLines } from "../editor/line-map.ts";
import type { Selection } from "../share/document.ts";
import { type Run, useCatalog } from "./run.ts";

interface SelectionState {
  readonly selection: Selection | null;
  /** The panel in which it was made. The others scroll to it. */
  readonly source: string;
}

export const useSelection = create<SelectionState>(() => ({ selection: null, source: "" }));

export const select = (selection: Selection | null, source = ""): void => useSelection.setState({ selection, source });

/** A selection counts lines, kernels and nodes as the last run had them. Other code keeps only its line. */
export function carrySelection(last: Run, files: Run["files"]): void {
  const { selection, source } = useSelection.getState();
  if (!selection || last.status === "idle" || last.files === files) return;
  const [first] = focusOf(buildCatalog(last.programs, last.sites), selection).sites;
  const site = selection.kind === "line" ? selection : last.sites[first];
  const line = site && mapLines(last.files[site.file] ?? "", files[site.file] ?? "").forward(site.line);
  select(line ? { kind: "line", file: site.file, line } : null, source);
}

const cachedFocus = memoizeLast(focusOf);

/** The lines, operator calls and kernels that belong to the selection. */
export function useFocus(): Focus {
  return cachedFocus(
    useCatalog(),
    useSelection((state) => state.selection),
  );
}
