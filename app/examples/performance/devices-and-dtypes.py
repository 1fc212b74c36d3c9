# Devices and dtypes
#
# One matrix product in float32 and float16, on the CPU and the GPU.
# Share the link, and see how your machine does against a friend's.
import torch
from brazier import playground as play

# A variant's inputs are converted before its clock starts.
variants = {"CPU float32": {"run": torch.matmul, "device": "cpu"}}
if torch.cuda.is_available():
    on_gpu = {"run": torch.matmul, "device": "cuda"}
    variants["GPU float32"] = on_gpu
    variants["GPU float16"] = {**on_gpu, "dtype": torch.float16}

results = play.benchmark(
    "Matrix product",
    variants,
    size_label="side",
    sizes=play.by_size(
        tiny=[16], small=[64, 128, 256], large=[128, 256, 512, 1024]
    ),
    inputs=lambda side: [torch.randn(side, side), torch.randn(side, side)],
)

for result in results:
    if result["time"]:
        side = result["size"]
        gflops = 2 * side**3 / result["time"]["median"] / 1e6
        series = {result["variant"]: gflops}
        play.plot("Throughput", side, series, y_label="GFLOP/s", log_y=True)
