/** What the runner, which is Python, imports as `_brazier_app`. Its types are in `_brazier_app.pyi`. */
import type { PyodideAPI } from "pyodide";
import type { PyBuffer } from "pyodide/ffi";
import { type ConsoleLevel, LIMITS } from "../../protocol/index.ts";
import { report } from "../channel.ts";
import { printText } from "../console.ts";
import { installation } from "./network.ts";

/** Each import name with the package of Pyodide's that has it. */
function packagesByImport({ lockfile }: PyodideAPI): Map<string, string> {
  const packages = Object.entries(lockfile.packages).filter(([name]) => !name.endsWith("-tests"));
  return new Map(packages.flatMap(([name, { imports }]) => imports.map((module) => [module, name] as const)));
}

export function services(pyodide: PyodideAPI): object {
  const packages = packagesByImport(pyodide);
  return {
    write: (level: ConsoleLevel, text: string, site: number) => printText(level, text, site),
    progress: (fraction: number, label: string) => report({ type: "progress", fraction, label }),
    figure(title: string, width: number, height: number, pixels: PyBuffer): void {
      if (width * height > LIMITS.picturePixels) return printText("warn", `${title} is too large to show.\n`);
      const rgba = new Uint8ClampedArray((pixels.toJs() as Uint8Array<ArrayBuffer>).buffer);
      report({ type: "picture", picture: { kind: "figure", title, width, height, rgba } });
    },
    package_of: (module: string) => packages.get(module),
    /** Gives what went wrong, if anything. */
    async load_package(name: string): Promise<string | undefined> {
      const errors: string[] = [];
      await pyodide.loadPackage(name, { messageCallback: () => undefined, errorCallback: (text) => errors.push(text) });
      return errors.length > 0 ? errors.join(" ") : undefined;
    },
    begin_installing(wanted: string | undefined): void {
      Object.assign(installation, { wanted, refusal: undefined });
    },
    /** Gives the first refusal since `begin_installing`, if there was one. */
    end_installing(): string | undefined {
      const { wanted, refusal } = installation;
      installation.wanted = undefined;
      return wanted && refusal?.status === 404 ? undefined : refusal?.message;
    },
  };
}
