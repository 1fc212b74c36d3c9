import { expect, test } from "@playwright/test";
import { linkTo } from "../support/ide.ts";
import { MLP } from "../support/scripts.ts";
import { serveSite } from "../support/servers.ts";
import { launchWebKit } from "../support/webdriver.ts";

const SCRIPT = `import { side } from "./side.ts";
${MLP}
console.log("product", await torch.ones([side, side]).matmul(torch.ones([side, side])).mean().item(), "é");
await play.saveFile("a.txt", "kept");
console.log(await play.readText("a.txt"));
play.plot("Curve", [0, 1, 2], { squares: [0, 1, 4] });`;
const FILES = { "side.ts": "export const side = 400;" };
const FAULTY = {
  "side.ts": `import * as torch from "brazier";\nexport const fail = () => torch.ones([2, 3]).matmul(torch.ones([4, 5]));`,
};

// A WebDriver session is a private window, where storage is at its most limited.
test("WebKit runs, inspects, shares and reopens, on a first and a second visit", async () => {
  const site = await serveSite();
  const page = await launchWebKit();
  const press = (label: string): Promise<void> => page.click(`button[aria-label="${label}"]`);
  const run = async (fragment: string): Promise<void> => {
    await page.visit(site.url + fragment);
    await press("Run on my device");
    await expect.poll(() => page.textOf("[aria-label='Run status']"), { timeout: 300_000 }).toMatch(/Finished|Failed/);
  };
  try {
    for (const isolated of [false, true]) {
      await run(await linkTo(SCRIPT, { files: FILES }));
      expect(await page.evaluate(() => crossOriginIsolated)).toBe(isolated);
      expect(await page.textOf(".failure")).toBe("");
      await expect.poll(() => page.textOf(".console-line > span")).toBe("product 400 é\nkept");
      expect(await page.textOf(".notice")).toBe("");

      await page.click("[aria-label=Layout] button:nth-child(2)");
      await page.click(".dv-tab:has(.lucide-network)");
      await page.click(".box.kernel");
      await page.click(".dv-tab:has(.lucide-cpu)");
      await expect.poll(() => page.textOf("[data-panel=kernels] tr.linked")).not.toBe("");
      await press("Share");
      const link = () =>
        page.evaluate(() => document.querySelector<HTMLInputElement>("[aria-label=Link]")?.value ?? "");
      await expect.poll(link).toContain("#v1");
      await page.visit(await link());
      await expect.poll(() => page.textOf("[aria-label='Whose results']")).toContain("cpu: WASM");
      await expect.poll(() => page.evaluate(() => navigator.serviceWorker.controller !== null)).toBe(true);
    }
    await run(await linkTo(`import { fail } from "./side.ts";\nfail();`, { files: FAULTY }));
    await expect.poll(() => page.textOf(".failure")).toMatch(/2\D+3.*4\D+5[^]*side\.ts:2/);
  } finally {
    await page.close();
    site.close();
  }
});
