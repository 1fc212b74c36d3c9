// Installs the packages if any is missing or differs from the lock file. It must run before they exist.
import { execSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

/** @type {(path: string) => { version?: string, packages?: Record<string, { version: string, optional?: boolean }> }} */
const readJson = (path) => (existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {});

const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Brazier needs Node 20.19 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}

const complete = Object.entries(readJson("package-lock.json").packages ?? {}).every(
  ([path, { version, optional }]) => path === "" || optional || readJson(`${path}/package.json`).version === version,
);
if (!complete) {
  const command = existsSync("node_modules") ? "install" : "ci";
  execSync(`npm ${command} --include=dev --no-audit --no-fund`, { stdio: "inherit" });
}
