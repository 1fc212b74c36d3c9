"""`brazier run`, as a user starts it, and what is Brazier's own in a script."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.brazier


def run(name, source, *args, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(source.encode())
    command = ["node", Path(torch.__file__).parents[2] / "cli.js", "run", name, *args]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_a_script_is_run_as_python_runs_it():
    for folder, name in (("project", "beside"), ("extra", "elsewhere"), ("extra", "torch")):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, f"{name}.py").write_text(f"NAME = {name!r}")
    lines = [
        "\ufeffimport sys, beside, elsewhere, torch",
        "print(__name__, sys.argv, input(), torch.ones(1))",
        "sys.exit(7)",
    ]
    done = run(
        "project/main.py", "\r\n".join(lines), "--help", "é", input="typed", env=os.environ | {"PYTHONPATH": "extra"}
    )
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout == "__main__ ['project/main.py', '--help', 'é'] typed tensor([1.])\n"


def test_a_traceback_ends_at_the_users_line():
    done = run("main.py", "import torch\ndef f(x):\n    return torch.nn.Linear(3, 1)(x)\nf(torch.ones(2))")
    places = [line.rpartition("main.py")[2] for line in done.stderr.splitlines() if line.startswith("  File")]
    assert (done.returncode, places) == (1, ['", line 4, in <module>', '", line 3, in f'])
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: ")


def test_a_playground_script_prints_its_tables():
    Path("double.ts").write_text("export const double = (x: number): number => 2 * x;")
    source = """import * as torch from "brazier";
    import { readText, saveFile, table } from "brazier/playground";
    import { double } from "./double";
    await saveFile("note.txt", "kept");
    console.log(torch.ones(2), await readText("note.txt"));
    table("Sizes", [{ name: "one", size: double(2) }]);
    throw new Error("the end");"""
    done = run("main.ts", source)
    assert (done.returncode, done.stdout) == (1, "tensor([1., 1.]) kept\nSizes\n  name  size\n  one   4\n")
    assert "Error: the end" in done.stderr and "main.ts:7" in done.stderr


def test_a_benchmark_prints_each_figure_once():
    source = """import torch, brazier.playground as play
play.benchmark("Sum", {"a": torch.sum}, inputs=lambda n: [torch.ones(n)], sizes=[2], milliseconds=50)"""
    assert [line.partition(":")[0] for line in run("main.py", source).stdout.splitlines()] == ["Sum, a, size 2", "Sum"]


def test_a_missing_python_is_named():
    done = run("main.py", "", env=os.environ | {"BRAZIER_PYTHON": "no-such-python"})
    assert done.returncode == 127 and "cannot start no-such-python" in done.stderr


def test_what_is_absent_is_named():
    import torch.onnx

    with pytest.raises(AttributeError, match=r"Brazier does not have torch\.onnx\.export"):
        torch.onnx.export(nn.Identity(), ())
    with pytest.raises(ImportError, match="DTensor"):
        from torch.distributed.tensor import DTensor  # noqa: F401
    with pytest.raises(RuntimeError, match='no device "mps"'):
        torch.ones(1, device="mps")


def test_what_scripts_say_in_passing(device):
    import torch.backends.cudnn
    import torch.distributed as dist
    from torch.utils import benchmark
    from torch.utils.tensorboard import SummaryWriter

    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_float32_matmul_precision("high")
    torch.cuda.manual_seed_all(1)
    assert torch.__version__ >= "2.3" and not torch.backends.mps.is_available()
    dist.init_process_group("nccl")
    x = torch.ones(2, device=device)
    dist.all_reduce(x)
    assert (x.tolist(), dist.get_world_size()) == ([1, 1], 1)
    dist.destroy_process_group()
    with SummaryWriter() as writer:
        writer.add_scalar("Loss/train", x.sum(), 0)
    assert benchmark.Timer("x + 1", globals={"x": x}).timeit(3).median > 0
    if device == "cuda":
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        end.record()
        assert start.elapsed_time(end) >= 0 and torch.accelerator.current_accelerator().type == "cuda"
        assert torch.cuda.get_device_name() and torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() > 0


def test_the_profiler_lists_kernels_and_regions(device):
    from torch.profiler import profile, record_function, schedule

    x, seen = torch.ones(64, 64, device=device), []
    with profile(schedule=schedule(wait=1, warmup=1, active=2), on_trace_ready=seen.append) as profiler:
        for _ in range(5):
            with record_function("step"):
                x @ x
            profiler.step()
    rows = {event.key: event for event in profiler.key_averages()}
    assert (seen, {name: event.count for name, event in rows.items()}) == ([profiler], {"step": 2, "matmul": 2})
    assert rows["step"].cpu_time_total > rows["matmul"].cpu_time_total
    assert rows["step"].device_time_total == rows["matmul"].device_time_total
    assert "matmul" in profiler.key_averages().table(sort_by="cuda_time_total", row_limit=2)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x * 2)
        ctx.extra = x.detach() + 1
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def engine_figures(device):
    return torch._link.request("deviceStats", torch._link.engine_device(device))


def test_a_loop_holds_flat_memory(device, maybe_compile):
    """With the collector off, so that reference counts alone must free everything."""
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)).to(device)
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(device)
    rows = torch.utils.data.DataLoader([(torch.randn(8), 1)] * 4, 4, shuffle=True)

    @maybe_compile
    def loss_of(x, y):
        hidden = Doubled.apply(model[0](x))
        hidden.register_hook(lambda grad: grad * x.sum())
        hidden = torch.utils.checkpoint.checkpoint(lambda h: h.tanh().sin(), hidden)
        return F.cross_entropy(model[1:](hidden), y)

    def after(steps):
        for _ in range(steps):
            x, y = (each.to(device) for each in next(iter(rows)))
            scaler.scale(loss_of(x, y)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            torch.vmap(torch.func.grad(lambda row: row.square().sum()))(x).cpu().numpy()
        return engine_figures(device)["bytes_allocated"], engine_figures("cpu")["bytes_allocated"]

    gc.collect()
    gc.disable()
    try:
        early = after(20)
        gc.collect()
        blocks = sys.getallocatedblocks()
        assert all(now <= before for now, before in zip(after(100), early, strict=True))
        assert gc.collect() == 0
        assert sys.getallocatedblocks() < blocks + 100
    finally:
        gc.enable()


def test_a_compiled_step_is_one_graph(device):
    """An update that has joined the kernel of its gradient needs no launch of its own."""

    def launches(reads_between):
        weight = torch.ones(64, device=device, requires_grad=True)
        optimizer, loss_of = torch.optim.SGD([weight], 0.1), torch.compile(lambda: weight.sin().sum())
        for _ in range(3):
            before = engine_figures(device)["dispatches"]
            optimizer.zero_grad()
            loss_of().backward()
            if reads_between:
                weight.grad.tolist()
            optimizer.step()
        return engine_figures(device)["dispatches"] - before

    assert launches(False) < launches(True)
