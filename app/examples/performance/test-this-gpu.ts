// Test this GPU
//
// Check the operators against results recorded from PyTorch, and time
// the project's benchmarks. Share gives a link that you can send us.
import * as play from "brazier/playground";
import { checkOperators, timeWorkload } from "brazier/self-test";

// ---- What it is ----

const adapter = await navigator.gpu?.requestAdapter();
const limits = adapter?.limits;
const facts = {
  device: play.currentDevice().description,
  browser: navigator.userAgent,
  features: [...(adapter?.features ?? [])].sort().join(" "),
  "workgroup memory": limits?.maxComputeWorkgroupStorageSize,
  "threads in a workgroup": limits?.maxComputeInvocationsPerWorkgroup,
  "largest binding": limits?.maxStorageBufferBindingSize,
};

const checks: object[] = [];
const failures: object[] = [];
const timings: object[] = [];

function show(): void {
  play.table("Agreement with PyTorch", checks);
  play.table("Benchmarks", timings);
  if (failures.length > 0) play.table("Failures", failures.slice(0, 50));
  play.table(
    "Adapter",
    Object.entries(facts).map(([fact, value]) => ({
      fact,
      value: String(value ?? "unknown"),
    })),
  );
}

// ---- Is it right? ----

for (const mode of ["eager", "compiled"]) {
  const cases = await checkOperators({
    compile: mode === "compiled",
    operators: play.bySize({ tiny: 3, small: 40, large: Infinity }),
    cases: mode === "eager" ? 2 : 1,
    onProgress: (done, total) => play.progress(done, total, `${mode} checks`),
  });
  const failed = cases.filter(({ failure }) => failure !== null);
  failures.push(...failed.map((item) => ({ mode, ...item })));
  checks.push({
    mode,
    cases: cases.length,
    failed: failed.length,
    "all agree": failed.length === 0,
  });
  show();
}

// ---- Is it fast? ----

const workloads = play.bySize({
  tiny: ["copy-f32"],
  small: ["matmul-f32", "attention-f32", "copy-f32", "gpt-step-small"],
  large: [
    ...["matmul-f32", "matmul-f16", "attention-f32", "attention-f16"],
    ...["conv-f32", "softmax-f32", "copy-f32", "gpt-step"],
  ],
});

for (const [index, name] of workloads.entries()) {
  play.progress(index, workloads.length, name);
  // Each result is checked before it is timed.
  for (const row of await timeWorkload(name)) {
    const { sizes, variant, milliseconds: time, failure } = row;
    const rate = (amount: number | null): number | null =>
      amount && time ? amount / time.median / 1e6 : null;
    if (failure) failures.push({ mode: variant, id: name, failure });
    timings.push({
      workload: `${name} ${variant}`,
      sizes,
      ms: time?.median,
      "± ms": time && (time.highest - time.lowest) / 2,
      "GFLOP/s": rate(row.flops),
      "GB/s": rate(row.bytes),
      correct: failure === null,
    });
  }
  show();
}
