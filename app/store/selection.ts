import { create } from "zustand";
import { type Focus, focusOf } from "../analysis/focus.ts";
import { memoizeLast } from "../analysis/memoize.ts";
import type { Selection } from "../share/document.ts";
import { useCatalog } from "./run.ts";

interface SelectionState {
  readonly selection: Selection | null;
  /** The panel in which it was made. The others scroll to it. */
  readonly source: string;
}

export const useSelection = create<SelectionState>(() => ({ selection: null, source: "" }));

export const select = (selection: Selection | null, source = ""): void => useSelection.setState({ selection, source });

const cachedFocus = memoizeLast(focusOf);

/** The lines, operator calls and kernels that belong to the selection. */
export function useFocus(): Focus {
  return cachedFocus(
    useCatalog(),
    useSelection((state) => state.selection),
  );
}
