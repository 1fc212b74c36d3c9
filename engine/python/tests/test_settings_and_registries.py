"""Switches, registries and small tools that few programs use."""

import io
import zipfile
from types import SimpleNamespace

import pytest
import torch
from torch import nn, serialization
from torch.autograd import profiler, profiler_util
from torch.distributions import ExpTransform, constraint_registry, constraints, transform_to
from torch.nn.utils import prune
from torch.utils.flop_counter import conv_backward_flop


def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("stated", [True, False])
def test_big_endian_files(stated, like_pytorch):
    tensors = [torch.arange(3, dtype=torch.int16), torch.tensor([1 + 2j]), torch.tensor([0.1], dtype=torch.float64)]
    with zipfile.ZipFile(saved(tensors)) as little, zipfile.ZipFile(file := io.BytesIO(), "w") as big:
        for name in little.namelist():
            if "/data/" in name:
                big.writestr(name, tensors[int(name[-1])].numpy().byteswap().tobytes())
            elif not name.endswith("byteorder"):
                big.writestr(name, little.read(name))
            elif stated:
                big.writestr(name, "big")
    serialization.set_default_load_endianness(None if stated else serialization.LoadEndianness.BIG)
    try:
        like_pytorch(torch.load(io.BytesIO(file.getvalue())), str(serialization.get_default_load_endianness()))
    finally:
        serialization.set_default_load_endianness(None)


def test_saving_without_checksums_or_elements(like_pytorch, tmp_path):
    serialization.set_crc32_options(False)
    try:
        file = saved(torch.ones(2))
        like_pytorch(
            serialization.get_crc32_options(),
            torch.load(file),
            {e.CRC for e in zipfile.ZipFile(file).infolist()} == {0},
        )
    finally:
        serialization.set_crc32_options(True)
    with serialization.skip_data():
        torch.save(torch.ones(2, 3), tmp_path / "empty.pt")
    like_pytorch(torch.load(tmp_path / "empty.pt"))


def test_quantized_pools_and_batch_norm(like_pytorch):
    q = torch.quantize_per_tensor(torch.randn(2, 3, 5, 4), 0.05, 100, torch.quint8)
    line = torch.quantize_per_tensor(torch.randn(2, 7), 0.05, 3, torch.qint8)
    results = [
        torch.quantized_max_pool1d(line, [2]),
        torch.quantized_max_pool2d(q, [3, 2], [2, 1], [1, 0], ceil_mode=True),
        torch.quantized_batch_norm(q, *torch.rand(4, 3), 1e-3, 0.1, 50),
    ]
    like_pytorch([(each.int_repr().tolist(), each.q_scale(), each.q_zero_point()) for each in results])


def test_pruning_again_makes_a_container(like_pytorch):
    layer = prune.l1_unstructured(nn.Linear(4, 4), "weight", 3)
    prune.ln_structured(prune.l1_unstructured(layer, "weight", 2), "weight", 1, 2, 0)
    (hook,) = layer._forward_pre_hooks.values()
    like_pytorch([type(each).__name__ for each in (hook, *hook)], len(hook), hook[1].amount, layer.weight)
    like_pytorch(prune.is_pruned(prune.remove(layer, "weight")))


def test_constraints(like_pytorch):
    class Large(constraints.Constraint):
        pass

    x, own = torch.tensor([0.5, 1.5, -1]), constraint_registry.ConstraintRegistry()
    transform_to.register(Large)(lambda _: ExpTransform())
    own.register(constraints.real, lambda _: ExpTransform())
    with pytest.raises(NotImplementedError):
        own(constraints.simplex)
    mixed = constraints.MixtureSameFamilyConstraint(constraints.interval(torch.zeros(2), torch.tensor([1.0, 2])))
    like_pytorch(
        transform_to(Large())(x), own(constraints.real)(x), transform_to(constraints.simplex)(x), mixed.check(x)
    )


def test_sparse_invariants():
    with torch.sparse.check_sparse_tensor_invariants():
        torch.sparse_csr_tensor([0, 2, 3], [0, 1, 0], torch.ones(3), (2, 2))
        for starts, columns in ([0, 2, 3], [1, 0, 0]), ([0, 2, 2], [0, 1, 0]), ([0, 2, 3], [0, 1, 2]):
            with pytest.raises(RuntimeError):
                torch.sparse_csr_tensor(starts, columns, torch.ones(3), (2, 2))
    assert not torch.sparse.check_sparse_tensor_invariants.is_enabled()
    with pytest.raises(RuntimeError):
        torch.sparse_coo_tensor([[0, 5]], torch.ones(2), (3,), check_invariants=True)


def test_tools_of_profiles(like_pytorch):
    steps = profiler.KinetoStepTracker
    first = steps.current_step()
    like_pytorch(
        [steps.increment_step(name) - first for name in "aabab"], [steps.erase_step_count(name) for name in "abc"]
    )
    (unique := profiler.EnforceUnique()).see(1, 2)
    with pytest.raises(RuntimeError, match="duplicate"):
        unique.see(1, 2)
    records = profiler_util.MemRecordsAcc([(SimpleNamespace(start_ns=lambda at=at: at), at) for at in (5, 1, 9, 3)])
    like_pytorch([at for _, at in records.in_interval(3, 5)], profiler_util.Interval(2, 7).elapsed_us())
    shapes = [2, 6, 8], [2, 4, 10]
    for weight, transposed, wanted in ([6, 2, 3], False, [True, True]), ([4, 3, 3], True, [False, True]):
        grads = torch.empty(shapes[1]), torch.empty(weight)
        like_pytorch(conv_backward_flop(*shapes, weight, None, 1, 0, 1, transposed, 0, 2, wanted, out_val=grads))


def test_answers_about_the_build(like_pytorch):
    assert "PyTorch" in torch.__config__.show()
    assert f"get_num_threads() : {torch.get_num_threads()}" in torch.__config__.parallel_info()
    like_pytorch(torch.random.thread_safe_generator(), torch.compiler.config.recompile_limit)


def test_an_inplace_function(like_pytorch):
    class Double(torch.autograd.function.InplaceFunction):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    x = torch.randn(3, requires_grad=True)
    Double.apply(y := x + 1)
    like_pytorch(y, torch.autograd.grad(y.square().sum(), x))
