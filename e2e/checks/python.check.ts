/** Python in the browser with real wheels, which pip downloads, and with its times and its memory. */
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, FRESH, test } from "../support/fixtures.ts";
import { Ide } from "../support/ide.ts";
import { serveSite } from "../support/servers.ts";
import { PACKAGE_HOSTS, standIn, type Wheel } from "../support/wheels.ts";

const FOLDER = ".cache/wheels";
const WANTED = ["micropip==0.11.1", "numpy==2.6.0", "tqdm==4.70.2", "einops==0.8.2"];
const TARGET = ["--python-version", "3.14", "--platform", "pyemscripten_2026_0_wasm32", "--only-binary", ":all:"];

function realWheels(): Wheel[] {
  mkdirSync(FOLDER, { recursive: true });
  if (readdirSync(FOLDER).length < WANTED.length)
    execFileSync("python3", ["-m", "pip", "download", "--quiet", "--no-deps", "--dest", FOLDER, ...TARGET, ...WANTED]);
  return readdirSync(FOLDER).map((file) => ({ file, bytes: readFileSync(join(FOLDER, file)) }));
}

test(
  "NumPy and tqdm come pinned, and einops from PyPI with consent",
  FRESH,
  async ({ ide, page, context, allowed }) => {
    allowed.urls.push(...PACKAGE_HOSTS);
    allowed.errors.push(/404/);
    const wheels = realWheels();
    const isEinops = ({ file }: Wheel): boolean => file.startsWith("einops");
    const asked = await standIn(context, {
      pinned: wheels.filter((wheel) => !isEinops(wheel)),
      pypi: wheels.filter(isEinops),
    });
    await ide.openPython(`import time, numpy as np, torch
from tqdm.auto import tqdm
x = torch.from_numpy(np.arange(6, dtype=np.float32))
for _ in tqdm(range(30), desc="waiting"): time.sleep(0.05)
from einops import rearrange
print(rearrange(x, "(a b) -> b a", a=2).numpy().tolist())
import no_such_package`);
    await ide.start();
    await expect(page.getByRole("contentinfo")).toContainText(/waiting: +\d+%/);
    await ide.button("Deny").click();
    await ide.ended("failed");
    await expect(page.locator(".failure")).toContainText("You did not allow it");
    expect(asked.filter((file) => file.includes("einops"))).toEqual([]);

    await ide.start();
    for (const name of ["einops", "no_such_package"]) {
      await expect(page.getByRole("dialog")).toContainText(name);
      await ide.button("Allow").click();
    }
    await ide.ended("failed");
    await expect(ide.console).toContainText("[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]");
    await expect(page.locator(".failure")).toContainText(/PyPI has no package named no.such.package/);
  },
);

test("a first and a warm Run, and 10,000 steps in flat memory", FRESH, async ({ ide, page }) => {
  await ide.open("");
  for (const run of ["first", "warm"]) {
    const start = Date.now();
    if (run === "first") await ide.openPython('import torch\nprint("sum", torch.ones(2).sum())');
    await ide.start();
    await page.locator("[data-status=finished]").waitFor();
    await expect(ide.console).toContainText("sum tensor(2.)");
    console.log(`A ${run} Run has printed and ended after ${Date.now() - start} ms`);
    // The spare starts in this time.
    await page.waitForTimeout(10_000);
  }

  await ide.replace(`import gc, sys, torch
from torch._link import request
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
optimizer = torch.optim.Adam(model.parameters())
held = []
for step in range(1, 10_001):
    loss = model(torch.randn(4, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step in (1000, 10_000):
        gc.collect()
        held.append((request("deviceStats", "cpu")["bytes_allocated"], len(gc.get_objects())))
print("grew by", held[1][0] - held[0][0], "bytes and", held[1][1] - held[0][1], "objects")`);
  await ide.run();
  await expect(ide.console).toContainText(/grew by 0 bytes and -?\d{1,2} objects/);
});

test.describe(() => {
  test.use({ serviceWorkers: "allow" });

  test("after one Python project, Python works offline", FRESH, async ({ page, allowed }) => {
    const server = await serveSite();
    allowed.urls.push(server.url);
    const ide = new Ide(page, server.url);
    await ide.openPython("import torch\nprint(torch.ones(2).sum())");
    await expect.poll(() => page.evaluate(async () => Boolean(await caches.match("assets/python/kept")))).toBe(true);
    server.close();
    await page.reload();
    await ide.run();
    await expect(ide.console).toContainText("tensor(2.)");
  });
});
