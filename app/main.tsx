import { createRoot } from "react-dom/client";
import { IS_EMBEDDED } from "./report/address.ts";
import { warmUp } from "./sandbox/runner.ts";
import { openLink } from "./share/transfer.ts";
import { App } from "./shell/app.tsx";
import { installShortcuts } from "./shell/commands.ts";
import { GPU_TEST_ADDRESS, openGpuTest } from "./shell/gpu-test-address.ts";
import { enableOffline } from "./shell/offline.ts";
import { tidyDeletedProjects } from "./store/deleted-projects.ts";
import "./styles/fonts.css";
import "./styles/theme.css";
import "./styles/controls.css";
import "./styles/shell.css";
import "./styles/panels.css";
import "./styles/figures.css";

// The editor is the largest part and the first that is needed, so it loads while the rest starts.
const editorLoaded = IS_EMBEDDED ? undefined : import("./panels/editor/panel.tsx");

const openAddress = async (): Promise<void> =>
  location.hash.startsWith(GPU_TEST_ADDRESS) ? openGpuTest() : openLink();

/** The engine takes a core to start, so it lets the editor draw first. Safari has no idle callbacks. */
const whenIdle = (): Promise<unknown> =>
  new Promise((resolve) =>
    "requestIdleCallback" in window ? requestIdleCallback(resolve, { timeout: 1000 }) : setTimeout(resolve, 300),
  );

function start(): void {
  const root = document.getElementById("root");
  if (root) createRoot(root).render(<App />);
  if (IS_EMBEDDED) return;
  installShortcuts();
  tidyDeletedProjects();
  window.addEventListener("hashchange", () => void openAddress());
  void Promise.allSettled([editorLoaded]).then(whenIdle).then(warmUp).then(enableOffline);
}

void openAddress().then(start);
