import { createHash } from "node:crypto";
import type { BrowserContext } from "@playwright/test";
import { strToU8, zipSync } from "fflate";

const PYODIDE_SITE = "https://cdn.jsdelivr.net/pyodide/";
export const PACKAGE_HOSTS = [PYODIDE_SITE, "https://pypi.org/", "https://files.pythonhosted.org/"];
const headers = { "Access-Control-Allow-Origin": "*" };

export interface Wheel {
  readonly file: string;
  readonly bytes: Buffer;
}

const nameOf = ({ file }: Wheel): string => file.split("-")[0];
const hashOf = ({ bytes }: Wheel): string => createHash("sha256").update(bytes).digest("hex");

export function wheelOf(name: string, source: string): Wheel {
  const info = `${name}-1.0.dist-info`;
  const files = {
    [`${name}/__init__.py`]: strToU8(source),
    [`${info}/METADATA`]: strToU8(`Metadata-Version: 2.1\nName: ${name}\nVersion: 1.0\n`),
    [`${info}/WHEEL`]: strToU8("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
    [`${info}/RECORD`]: strToU8(""),
  };
  return { file: `${name}-1.0-py3-none-any.whl`, bytes: Buffer.from(zipSync(files)) };
}

/**
 * Answers for Pyodide's site and for PyPI inside the browser's context, so that no request leaves it. The site's lock file
 * gets the hashes of `pinned`. Gives the files that were asked for.
 */
export async function standIn(
  context: BrowserContext,
  { pinned, served = pinned, pypi = [] }: { pinned: Wheel[]; served?: Wheel[]; pypi?: Wheel[] },
): Promise<string[]> {
  const asked: string[] = [];
  await context.route(/pyodide-lock.*\.json$/, async (route) => {
    const lock = (await (await route.fetch()).json()) as { packages: Record<string, object> };
    for (const wheel of pinned) {
      const name = nameOf(wheel);
      const blank = { name, imports: [name], depends: [], install_dir: "site", package_type: "package" };
      const version = wheel.file.split("-")[1];
      lock.packages[name] = { ...blank, ...lock.packages[name], version, file_name: wheel.file, sha256: hashOf(wheel) };
    }
    await route.fulfill({ json: lock });
  });
  await context.route(
    (url) => PACKAGE_HOSTS.some((host) => url.href.startsWith(host)),
    (route) => {
      const last = route.request().url().replace(/\/$/, "").split("/").at(-1) ?? "";
      asked.push(last);
      const wheel = [...served, ...pypi].find(({ file }) => file === last);
      if (wheel) return route.fulfill({ headers, body: wheel.bytes });
      const listed = pypi.find((item) => nameOf(item) === last);
      if (!listed) return route.fulfill({ headers, status: 404 });
      const url = `https://files.pythonhosted.org/packages/${listed.file}`;
      const files = [{ filename: listed.file, url, hashes: { sha256: hashOf(listed) } }];
      const json = { meta: { "api-version": "1.1" }, name: last, files, versions: [listed.file.split("-")[1]] };
      return route.fulfill({ headers, json, contentType: "application/vnd.pypi.simple.v1+json" });
    },
  );
  return asked;
}
