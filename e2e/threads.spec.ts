import { CONTROL } from "../engine/backend/runtime/wasm/thread-script.ts";
import { ISOLATION_HEADERS } from "../scripts/vite/offline.ts";
import { expect, FRESH, test } from "./support/fixtures.ts";
import { Ide } from "./support/ide.ts";
import { serveSite } from "./support/servers.ts";

// The script sees the engine's memory when a kernel is instantiated, and reads there how much other threads have run.
const SCRIPT = `let words;
WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
  construct(target, [module, imports]) {
    words = new Int32Array(imports.env.memory.buffer);
    return new target(module, imports);
  },
});
const x = torch.randn([900, 900]);
torch.set_num_threads(1);
const alone = x.matmul(x).tanh();
torch.set_num_threads(3);
let same = true;
do same &&= await x.matmul(x).tanh().eq(alone).all().item();
while (same && torch.get_num_threads() > 1 && words[${CONTROL.helped}] < 50);
console.log("threads", torch.get_num_threads(), "same", same);`;

test("an isolated page shares CPU kernels between threads", FRESH, async ({ page, allowed }) => {
  const site = await serveSite(undefined, undefined, ISOLATION_HEADERS);
  allowed.urls.push(site.url);
  const ide = new Ide(page, site.url);
  await ide.open(SCRIPT);
  await ide.run();
  await expect(ide.console).toContainText("threads 3 same true");
  site.close();
});

test("any other page has one thread, and says why", async ({ ide, page }) => {
  await ide.open(SCRIPT);
  await ide.run();
  await expect(ide.console).toContainText("threads 1 same true");
  await expect(page.getByText(/1 thread \(.*not cross-origin isolated\)/)).toBeVisible();
});
