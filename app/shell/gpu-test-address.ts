import { parseExample } from "../examples/index.ts";
import source from "../examples/performance/test-this-gpu.ts?raw";
import { exampleDocument, openDraft, type ProjectState, reopen, useProject } from "../store/project.ts";
import { useView } from "../store/view.ts";

export const GPU_TEST_ADDRESS = "#test-gpu";

/** What was open when the page took its place. */
let before: ProjectState | undefined;

/** The page is a plain view of one example, so that its link is an ordinary one. */
export function openGpuTest(): void {
  const example = parseExample("./performance/test-this-gpu.ts", source);
  if (useView.getState().gpuTest !== useProject.getState().id) before = useProject.getState();
  const { size } = useProject.getState().document.settings;
  openDraft({ ...exampleDocument(example), settings: { device: "webgpu", size } }, "example");
  history.replaceState(null, "", GPU_TEST_ADDRESS);
  useView.setState({ gpuTest: useProject.getState().id, dialog: null });
}

export function leaveGpuTest(): void {
  history.replaceState(null, "", location.pathname + location.search);
  useView.setState({ gpuTest: null });
}

export function goBack(): void {
  if (before) reopen(before);
}
