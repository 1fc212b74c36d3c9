import { spawnSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";

const COMMANDS = ["chromium", "chromium-browser", "google-chrome-stable", "google-chrome"];

/** `$CHROMIUM_PATH`, else a Chromium on the PATH, else Playwright's download. */
export async function findChromium(): Promise<string | undefined> {
  const folders = process.env.PATH?.split(delimiter) ?? [];
  const candidates = [process.env.CHROMIUM_PATH, ...COMMANDS.flatMap((name) => folders.map((at) => join(at, name)))];
  const found = candidates.find((path) => path && existsSync(path));
  if (found) return found;
  const downloaded = await import("playwright-core").then(
    ({ chromium }) => chromium.executablePath(),
    () => "",
  );
  return existsSync(downloaded) ? downloaded : undefined;
}

function attempt(command: string): boolean {
  console.log(`> ${command}`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  return spawnSync(command, { shell: true, stdio: "inherit", env, timeout: 600_000 }).status === 0;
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
    const path = await findChromium();
    if (path && (process.platform === "win32" || spawnSync(path, ["--version"]).status === 0)) return path;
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
  const chromium = await findChromium();
  const folders = [
    ...(chromium ? [dirname(realpathSync(chromium))] : []),
    "/usr/lib/chromium",
    "/usr/lib64/chromium-browser",
  ];
  const driver = folders.map((folder) => join(folder, "vk_swiftshader_icd.json")).find((file) => existsSync(file));
  if (driver) process.env[variable] ??= driver;
}
