import { spawnSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";

const DRIVER = "vk_swiftshader_icd.json";
const COMMANDS = ["chromium", "chromium-browser", "google-chrome-stable", "google-chrome"];

/** Yields `$CHROMIUM_PATH`, each Chromium on the PATH, and Playwright's download, of those that exist. */
async function* candidates(): AsyncGenerator<string> {
  const folders = process.env.PATH?.split(delimiter) ?? [];
  const paths = [process.env.CHROMIUM_PATH ?? "", ...COMMANDS.flatMap((name) => folders.map((at) => join(at, name)))];
  yield* paths.filter((path) => existsSync(path));
  const playwright = await import("playwright-core").catch(() => undefined);
  const downloaded = playwright?.chromium.executablePath() ?? "";
  if (existsSync(downloaded)) yield downloaded;
}

/** A download may lack its system libraries, and Ubuntu's command may only say how to get the real one. */
const starts = (path: string): boolean => process.platform === "win32" || spawnSync(path, ["--version"]).status === 0;

function attempt(command: string): void {
  console.log(`> ${command}`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  spawnSync(command, { shell: true, stdio: "inherit", env, timeout: 600_000 });
}

/** Finds a Chromium or installs one: Playwright's download, or Debian's package where that cannot be had. */
export async function ensureChromium(): Promise<string> {
  const sudo = process.getuid?.() === 0 ? "" : "sudo ";
  const installers = ["npx playwright install --no-shell chromium"];
  if (existsSync("/usr/bin/apt-get")) {
    installers.push(
      `${sudo}apt-get update -qq && ${sudo}apt-get install -y -qq --no-install-recommends chromium libvulkan1 fonts-dejavu-core`,
    );
  }
  for (;;) {
    for await (const path of candidates()) if (starts(path)) return path;
    const installer = installers.shift();
    if (!installer) throw new Error("No Chromium could be found or installed. Install one, or set CHROMIUM_PATH.");
    attempt(installer);
  }
}

/**
 * Offers Chromium's SwiftShader to Dawn in this process and its children, so that WebGPU works without a GPU.
 * It is added to the system's drivers, and a real GPU is still preferred.
 */
export async function offerSoftwareAdapter(variable = "VK_ADD_DRIVER_FILES"): Promise<void> {
  process.env.XDG_RUNTIME_DIR ??= tmpdir();
  if (process.platform !== "linux" || process.env.VK_ICD_FILENAMES || process.env.VK_DRIVER_FILES) return;
  for await (const path of candidates()) {
    // A distribution's command is a script, and the browser itself lies elsewhere.
    const folders = [dirname(realpathSync(path)), "/usr/lib/chromium", "/usr/lib64/chromium-browser"];
    const folder = folders.find((at) => existsSync(join(at, DRIVER)));
    if (!folder) continue;
    process.env[variable] ??= join(folder, DRIVER);
    // Where the system has no Vulkan loader, child processes borrow Chromium's.
    if (!spawnSync("/sbin/ldconfig", ["-p"]).stdout?.includes("libvulkan.so.1")) {
      process.env.LD_LIBRARY_PATH = [process.env.LD_LIBRARY_PATH, folder].filter(Boolean).join(delimiter);
    }
    return;
  }
}
