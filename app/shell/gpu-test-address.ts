import { parseExample } from "../examples/index.ts";
import source from "../examples/performance/test-this-gpu.ts?raw";
import { newDocument, openDraft, useProject } from "../store/project.ts";
import { useView } from "../store/view.ts";

export const GPU_TEST_ADDRESS = "#test-gpu";

/** The page is a plain view of one example, so that its link is an ordinary one. */
export function openGpuTest(): void {
  const { title } = parseExample("./performance/test-this-gpu.ts", source);
  const { size } = useProject.getState().document.settings;
  openDraft({ ...newDocument(title, source), settings: { device: "webgpu", size } }, "example");
  history.replaceState(null, "", GPU_TEST_ADDRESS);
  useView.setState({ gpuTest: useProject.getState().id, dialog: null });
}

export function leaveGpuTest(): void {
  history.replaceState(null, "", location.pathname + location.search);
  useView.setState({ gpuTest: null });
}
