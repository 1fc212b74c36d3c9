/** GPUs that this machine does not have, made by changing WebGPU before the engine starts. */
import { expect, FRESH, FRESH_AND_LONG, test } from "./support/fixtures.ts";
import type { Ide } from "./support/ide.ts";
import { ON_GPU } from "./support/scripts.ts";

const AUTO = { settings: { device: "auto", size: "auto" } } as const;

async function changeWebGpu({ page }: Ide, code: string): Promise<void> {
  await page.route(/assets\/engine-[^/]*\.js$/, async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: `{${code}}\n${await response.text()}` });
  });
}

/** It claims to be hardware, computes nothing, and takes this long for each dispatch. */
const idleHardware = (milliseconds: number): string => `
Object.defineProperty(GPUAdapter.prototype, "info", { value: { vendor: "intel", architecture: "", description: "Laptop" } });
const { createShaderModule } = GPUDevice.prototype, { submit, onSubmittedWorkDone } = GPUQueue.prototype;
GPUDevice.prototype.createShaderModule = function (module) {
  // The trial of float16 rounding has no label, and takes its layout from its code.
  return createShaderModule.call(this, module.label ? { code: "@compute @workgroup_size(1) fn main() {}" } : module);
};
let [queued, busyUntil] = [0, 0];
globalThis.submits = [];
GPUComputePassEncoder.prototype.dispatchWorkgroups = () => queued++;
GPUQueue.prototype.submit = function (buffers) {
  busyUntil = Math.max(busyUntil, performance.now()) + queued * ${milliseconds};
  submits.push(queued);
  queued = 0;
  submit.call(this, buffers);
};
// WebGPU settles these in the order of the calls, which timers alone do not keep.
let done = Promise.resolve();
GPUQueue.prototype.onSubmittedWorkDone = function () {
  const wait = new Promise((resolve) => setTimeout(resolve, busyUntil - performance.now()));
  return (done = Promise.all([done, wait, onSubmittedWorkDone.call(this)]).then(() => {}));
};`;

for (const [size, milliseconds] of [
  ["small", 20],
  ["large", 0],
] as const) {
  test(
    `a GPU that takes ${milliseconds} ms for a 2048³ product gets the ${size} sizes`,
    FRESH_AND_LONG,
    async ({ ide }) => {
      await changeWebGpu(ide, idleHardware(milliseconds));
      await ide.open(`console.log(play.bySize({ tiny: "tiny", small: "small", large: "large" }));`, AUTO);
      await ide.run();
      await expect(ide.page.getByTestId("device")).toHaveText("webgpu: Laptop");
      await expect(ide.console).toContainText(size);
    },
  );
}

test("a slow GPU gets heavy kernels one by one, and light ones together", FRESH_AND_LONG, async ({ ide }) => {
  await changeWebGpu(ide, idleHardware(200));
  await ide.open(
    `await play.profile("Ends the run's own profile", () => torch.ones([1]));
for (const side of [8, 4096]) {
  const x = torch.empty([side, side]);
  x.matmul(x).dispose();
  await torch.synchronize();
  submits.length = 0;
  (() => { for (let i = 0; i < 3; i++) x.matmul(x).dispose(); })();
  await torch.synchronize();
  console.log(side, "in", submits.filter(Boolean).join("+"), "dispatches");
}`,
    ON_GPU,
  );
  await ide.run();
  await expect(ide.console).toContainText(/8 in 3 dispatches.*4096 in 1\+1\+1 dispatches/);
});

test("a GPU that will not open leaves the CPU", FRESH, async ({ ide, page }) => {
  await changeWebGpu(ide, `GPUAdapter.prototype.requestDevice = () => Promise.reject(new Error("driver too old"));`);
  await ide.open("console.log(torch.ones([2]).add(1));\ntorch.ones([2]).cuda();", ON_GPU);
  await ide.run("failed");
  await expect(ide.console).toContainText(/tensor\(\[2\., 2\.\]\).*driver too old/);
  await expect(page.getByRole("contentinfo")).toContainText("its GPU would not open, so scripts run on the CPU");
});

test("a refused query set leaves the host's clock", FRESH, async ({ ide }) => {
  await changeWebGpu(
    ide,
    `const { createQuerySet } = GPUDevice.prototype;
GPUDevice.prototype.createQuerySet = function ({ type }) { return createQuerySet.call(this, { type, count: 1e6 }); };`,
  );
  await ide.open("console.log(torch.ones([2]).add(1));", ON_GPU);
  await ide.run();
  await expect(ide.console).toContainText("tensor([2., 2.]");
  await expect(await ide.show("Profile")).toContainText("host's clock");
});
