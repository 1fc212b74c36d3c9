// Devices and dtypes
//
// One matrix product in float32 and float16, on the CPU and the GPU.
// Share the link, and see how your machine does against a friend's.
import * as torch from "brazier";
import * as play from "brazier/playground";

const product = (a: torch.Tensor, b: torch.Tensor): torch.Tensor =>
  a.matmul(b);

// A variant's inputs are converted before its clock starts. Where
// there is no GPU, its variants are listed with the reason.
const results = await play.benchmark("Matrix product", {
  sizeLabel: "side",
  sizes: play.bySize({
    tiny: [16],
    small: [64, 128, 256],
    large: [128, 256, 512, 1024],
  }),
  inputs: (side) => [torch.randn([side, side]), torch.randn([side, side])],
  variants: {
    "CPU float32": { run: product, device: "cpu" },
    "GPU float32": { run: product, device: "webgpu" },
    "GPU float16": { run: product, device: "webgpu", dtype: torch.float16 },
  },
});

for (const { variant, size, time } of results) {
  if (!size || !time) continue;
  const gflops = (2 * size ** 3) / time.median / 1e6;
  play.plot(
    "Throughput",
    size,
    { [variant]: gflops },
    { xLabel: "side", yLabel: "GFLOP/s", logY: true },
  );
}
