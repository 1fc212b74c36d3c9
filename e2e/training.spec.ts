import { expect, LONG, test } from "./support/fixtures.ts";
import { Ide } from "./support/ide.ts";

async function trainTinyGpt(ide: Ide, machineCode: RegExp, rungs: readonly string[]): Promise<void> {
  const { page } = ide;
  await ide.button("Settings").click();
  await ide.button("Tiny").click();
  await page.keyboard.press("Escape");
  await ide.run();
  await expect(ide.console).toContainText(/step \d+: train \d\.\d+, val \d\.\d+/);
  const charts = ide.panel("charts");
  await expect(charts.locator("[data-series=train]")).toHaveAttribute("data-points", /^(9|1[0-2])$/);
  await expect(charts.locator("[data-rung]")).toHaveCount(rungs.length + 1);
  await expect(charts.locator("[data-rung='by hand']")).toContainText(/\d [mµ]?s.*baseline/);
  for (const name of rungs) {
    // A GPU gives one more step to a profile.
    await expect(charts.locator(`[data-series='${name}']`)).toHaveAttribute(
      "data-points",
      rungs.includes("+ float16") ? "4" : "5",
    );
    await expect(charts.locator(`[data-rung='${name}']`)).toContainText(/\d [mµ]?s.*\d× ± \d.*agree (to|exactly)/);
  }

  await ide.button("Inspect").click();
  await ide.source.click();
  await page.keyboard.press("ControlOrMeta+f");
  await page.keyboard.insertText("this.c_attn(x)");
  await ide.line("this.c_attn(x)").click({ position: { x: 40, y: 8 } });
  await expect(ide.panel("graph").locator(".box.kernel.linked").first()).toBeVisible();
  await expect(ide.panel("kernels").locator("tr.linked").first()).toBeVisible();
  await ide.panel("kernels").locator("tr[aria-current=true]").click();
  await page.getByTestId("listing").click();
  await page.keyboard.press("ControlOrMeta+Home");
  await expect(page.getByTestId("listing")).toContainText(machineCode);
  await expect(await ide.show("Benchmarks")).toContainText(/compile.*×/);
  await expect((await ide.show("Profile")).getByRole("img", { name: /^Memory/ })).toBeVisible();
}

test(
  "nanoGPT trains on WebGPU, whose software adapter is labelled and is not the default",
  LONG,
  async ({ ide, page }) => {
    await ide.visit();
    await expect(page.getByRole("contentinfo")).toContainText("software adapter, so scripts run on the CPU");
    await page.getByLabel("Device").selectOption({ label: "WebGPU (software)" });
    await expect(page.getByTestId("device")).toContainText(/^webgpu: .*\(software adapter\)/);
    await trainTinyGpt(ide, /@group|struct|enable|fn /, ["+ SDPA", "+ compile", "+ float16"]);
    await expect(await ide.show("Benchmarks")).toContainText("software adapter");
  },
);

test("without WebGPU it says so, and nanoGPT trains on the CPU", async ({ playwright, launchOptions, site }) => {
  const browser = await playwright.chromium.launch({ ...launchOptions, args: ["--disable-features=WebGPUService"] });
  const ide = new Ide(await browser.newPage(), site.url);
  await ide.visit();
  await expect(ide.page.getByRole("contentinfo")).toContainText("WebGPU is not available in this browser");
  await trainTinyGpt(ide, /matmul\(in0/, ["+ SDPA", "+ compile"]);
  await browser.close();
});

test("each kind of error marks its line, keeps the script, and the next run works", async ({ ide }) => {
  await ide.open("console.log(1);");
  const cases = [
    ["const fine = 1;\nconst bad = (;", /SyntaxError/, "const bad"],
    ["const a = torch.ones([2, 3]);\na.matmul(torch.ones([4, 5]));\na.sum();", /2\D+3.*4\D+5/, "a.matmul"],
    ["function f() {\n  throw new Error('mine');\n}\nf();", /Error: mine/, "throw new"],
    ["torch.ones([1]).item().then(() => {\n  throw new Error('unawaited');\n});", /unawaited/, "throw new"],
    ["const x = torch.ones([2]);\nif (x.sum().gt(5)) x.zero_();", /A tensor is always true/, "if (x.sum"],
    ["await 0;\nthrow 'bare';", /bare/, "throw 'bare'"],
    ["import { nothing } from 'brazier';\nnothing();", /no export named nothing/, "import { nothing"],
  ] as const;
  for (const [script, message, line] of cases) {
    await ide.write(script);
    await ide.run("failed");
    await expect(ide.console.getByRole("alert")).toContainText(message);
    await expect.poll(() => ide.markedLines("error-line")).toContain(line);
  }
  await ide.write("console.log('well again');");
  await ide.run();
  await expect(ide.console).toContainText("well again");
  expect(await ide.markedLines("error-line")).toBe("");
});

test("Stop ends an endless loop, and the next run works", async ({ ide }) => {
  await ide.open("console.log('spinning');\nwhile (true) {}");
  await ide.start();
  await expect(ide.console).toContainText("spinning");
  await ide.button("Stop").click();
  await ide.ended("stopped");
  await ide.open("console.log(await torch.ones([3]).sum().item());");
  await ide.run();
  await expect(ide.console).toContainText("3");
});
