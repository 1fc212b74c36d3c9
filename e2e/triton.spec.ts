import { expect, test } from "./support/fixtures.ts";
import { ON_GPU } from "./support/scripts.ts";

const SCRIPT = `import torch, triton, triton.language as tl
@triton.jit
def soften(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    values = tl.exp(values)
    tl.store(out + at, values, at < n)

@triton.testing.perf_report(triton.testing.Benchmark(
    ["n"], [256, 4096], "kind", [0, 1], ["Triton", "Torch"], "Exponential", {}, ylabel="GB/s", x_log=True))
def measure(n, kind):
    x = torch.ones(n, device="cuda")
    call = x.exp if kind else lambda: soften[(n // 256,)](x, torch.empty_like(x), n, 256)
    return 8e-6 * n / triton.testing.do_bench(call, 1, 5)
measure.run(show_plots=True, print_data=True)`;

test("perf_report's plot goes to Benchmarks, and a kernel's line lights its WGSL", async ({ ide }) => {
  await ide.openPython(SCRIPT, ON_GPU);
  await ide.run();
  const benchmarks = await ide.show("Benchmarks");
  await expect(benchmarks).toContainText(/Exponential.*Triton.*Torch/);
  await ide.line("tl.exp(values)").click();
  const kernels = await ide.show("Kernels");
  await expect(kernels.locator("tr.linked[aria-current=true]")).toContainText("soften");
  await expect(kernels).toContainText("exponential_x4(");
});
