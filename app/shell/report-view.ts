import { useProject } from "../store/project.ts";
import { useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { useView } from "../store/view.ts";

/** Whether the open project shows as a report, in the place of the panels. */
export function useIsReport(): boolean {
  const id = useProject((state) => state.id);
  return useView((state) => state.report === id);
}

// An ordinary run needs its console. A ladder is drawn in the report itself.
useRun.subscribe(({ status }, before) => {
  const hasBegun = status === "running" && before.status !== "running";
  if (hasBegun && !useSpeedup.getState().activity) useView.setState({ report: null });
});
