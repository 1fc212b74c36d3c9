import { expect, FRESH, FRESH_AND_LONG, LONG, test } from "./support/fixtures.ts";
import type { Ide } from "./support/ide.ts";
import { ON_GPU } from "./support/scripts.ts";
import { listen } from "./support/servers.ts";

const SUM = `console.log("sum", await torch.ones([5]).exp().log().sum().item());`;

async function expectRecovery(ide: Ide): Promise<void> {
  await ide.write(SUM);
  await ide.run();
  await expect(ide.console).toContainText(/sum (5|4\.9999)/);
}

const GPU_FAULTS = {
  "a lost device": [
    `const create = GPUDevice.prototype.createBuffer;
GPUDevice.prototype.createBuffer = function (descriptor) { this.destroy(); return create.call(this, descriptor); };`,
    /GPU was lost.*again/,
  ],
  "an allocation that the driver refuses": [
    `const [push, pop] = [GPUDevice.prototype.pushErrorScope, GPUDevice.prototype.popErrorScope];
const scopes = [];
GPUDevice.prototype.pushErrorScope = function (filter) { scopes.push(filter); return push.call(this, filter); };
GPUDevice.prototype.popErrorScope = function () {
  const real = pop.call(this);
  return scopes.pop() === "out-of-memory" ? Promise.resolve(new GPUOutOfMemoryError("no room")) : real;
};
await torch.ones([2 ** 24]).sum().item();`,
    /OutOfMemoryError/,
  ],
  "a tensor past the limit": [
    "await torch.zeros([2 ** 30, 1]).add(torch.zeros([1, 1])).sum().item();",
    /limit|memory/i,
  ],
  "a shader that does not compile": [
    `const create = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function ({ code }) { return create.call(this, { code: code + " oops" }); };`,
    /could not build the kernel/,
  ],
  "a worker that ends": ["close();", /worker.*Run starts a new one/],
} as const;

test("a fault of the device or the worker gives its cause, and the next run works", LONG, async ({ ide, allowed }) => {
  allowed.errors.push(/while parsing WGSL/);
  await ide.open("", ON_GPU);
  for (const [name, [script, message]] of Object.entries(GPU_FAULTS)) {
    await test.step(name, async () => {
      await ide.write(`${script}\n${SUM}`);
      await ide.run("failed");
      await expect(ide.console.getByRole("alert")).toContainText(message);
      await expect(ide.console.locator(".console-line")).toHaveCount(0);
      await expect(ide.line("sum")).toBeVisible();
      await expectRecovery(ide);
    });
  }
});

test("Stop in the middle of a compile or a read leaves a working app", LONG, async ({ ide }) => {
  await ide.open("", ON_GPU);
  for (const work of ["torch.compile((x) => x.add(i).sum())(torch.ones([i]))", "await torch.ones([9]).item"]) {
    await ide.write(`console.log("busy");\nfor (let i = 1; ; i++) ${work.replace(".item", ".array()")};`);
    await ide.start();
    await expect(ide.console).toContainText("busy");
    await ide.button("Stop").click();
    await ide.ended("stopped");
    await expectRecovery(ide);
  }
});

test("a sandbox whose process has died is noticed", FRESH_AND_LONG, async ({ ide, page }) => {
  await page.clock.install();
  await ide.open("console.log('alive');\nawait new Promise(() => {});");
  await ide.start();
  await expect(ide.console).toContainText("alive");
  await page.evaluate(() => document.querySelectorAll("iframe").forEach((frame) => frame.remove()));
  await page.clock.runFor(25_000);
  await ide.ended("failed");
  await expect(ide.console).toContainText(/process ended.*Your work is kept/);
  await expectRecovery(ide);
});

test("a download that is cut off, stalls or is too large says so", FRESH_AND_LONG, async ({ ide, page, allowed }) => {
  let mode = "cut";
  const server = await listen((_, response) => {
    response.writeHead(200, { "Access-Control-Allow-Origin": "*", "Content-Length": mode === "huge" ? 2 ** 31 : 8 });
    if (mode === "whole") response.end("complete");
    else response.write("comp", () => mode === "cut" && response.socket?.end());
  });
  allowed.urls.push(server.url);
  allowed.errors.push(/Failed to load resource/);
  await page.clock.install();
  await ide.open(`console.log(await play.readText("${server.url}/file"));`);
  await ide.start();
  await ide.button("Allow").click();
  await expect(ide.console).toContainText(/cut off.*Run again/);

  mode = "stall";
  await ide.start();
  await expect(page.getByRole("contentinfo")).toContainText("4 B read");
  await page.clock.fastForward(21_000);
  await expect(ide.console).toContainText(/stalled.*Run again/);

  mode = "huge";
  await ide.run("failed");
  await expect(ide.console).toContainText("larger than the limit of 1 GiB");

  mode = "whole";
  await ide.run();
  await expect(ide.console).toContainText("complete");
  server.close();
});

for (const [kind, name, message] of [
  ["full", "QuotaExceededError", /storage is full.*export/],
  ["forbidden", "SecurityError", /does not let the site store.*Export/],
] as const) {
  test(`${kind} storage is reported, and the work can still be run and exported`, FRESH, async ({ ide, page }) => {
    await page.addInitScript((errorName) => {
      const refuse = () => {
        throw new DOMException("refused", errorName);
      };
      Storage.prototype.setItem = IDBObjectStore.prototype.put = refuse;
      if (errorName !== "SecurityError") return;
      IDBFactory.prototype.open = refuse;
      for (const area of ["localStorage", "sessionStorage"]) Object.defineProperty(window, area, { get: refuse });
    }, name);
    await ide.visit();
    await ide.write(`await play.saveFile("a.txt", "held"); console.log(await play.readText("a.txt"));`);
    await expect(page.getByRole("alert").filter({ hasText: message })).toBeVisible();
    await ide.run();
    await expect(ide.console).toContainText("held");
    await ide.button(/^Projects/).click();
    expect((await ide.download(ide.button("Export"))).toString("latin1")).toContain("data/a.txt");
  });
}
