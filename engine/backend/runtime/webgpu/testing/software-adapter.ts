import { existsSync } from "node:fs";
import { tmpdir } from "node:os";

// A Vitest setup file. Unless a Vulkan driver is named, Dawn gets the SwiftShader that comes with Chromium.
const FOLDERS = ["/usr/lib/chromium", "/usr/lib/chromium-browser", "/usr/lib64/chromium-browser", "/opt/google/chrome"];

if (!process.env.VK_ICD_FILENAMES && !process.env.VK_DRIVER_FILES) {
  const driver = FOLDERS.map((folder) => `${folder}/vk_swiftshader_icd.json`).find((file) => existsSync(file));
  if (driver) process.env.VK_ICD_FILENAMES = driver;
}
process.env.XDG_RUNTIME_DIR ??= tmpdir();
