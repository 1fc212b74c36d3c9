"""Storages, nested and compressed tensors, hooks on autograd's graph, and operators of one's own."""

import gc
import io
import mmap
import weakref
import zipfile
from functools import partial
from pathlib import Path
from urllib.error import HTTPError

import pytest
import torch
import torch.nn.functional as F
from torch import nested, nn
from torch.autograd import graph
from torch.utils import checkpoint

EXPRESSIONS = """
s = b.storage(); s[1] = 5; (b, len(s), s.dtype, s.nbytes(), s.tolist(), isinstance(s, torch.FloatStorage), isinstance(s, torch.IntStorage))
u = b.untyped_storage(); u[3] = 64; (b, list(u), u.element_size(), torch.is_storage(u), u.data_ptr() == b[1].untyped_storage().data_ptr())
b.untyped_storage().copy_(a.detach()[:2].clone().untyped_storage()); b
c = b.storage().clone(); c.fill_(2); (b, c.tolist(), repr(torch.ShortStorage([1, 2])), repr(torch.UntypedStorage([3])))
t = torch.empty(0).set_(b.untyped_storage(), 1, (2, 2), (1, 3)); t.mul_(2); (t, b, torch.empty(0).set_(torch.FloatStorage([1, 2])))
[(kind([1, 2]).tolist(), kind(3).dtype, kind(3).nbytes()) for kind in (torch.QInt8Storage, torch.QInt32Storage, torch.QUInt8Storage, torch.QUInt4x2Storage, torch.QUInt2x4Storage)]
b.storage().copy_(a.storage()) # fails
m = s.to_sparse_csc(); (m.ccol_indices(), m.row_indices(), m.values(), m.layout, m.to_dense(), m @ b, m.t().layout, m.t().to_dense())
m = s.to_dense().to_sparse_bsr((2, 1)); (m.crow_indices(), m.col_indices(), m.values(), m._nnz(), m.to_dense(), m.t().layout, m.t().to_dense())
m = s.to_sparse_bsc((2, 2)); (m.ccol_indices(), m.row_indices(), m.values(), m.to_sparse().to_dense(), m.to(torch.float64).values())
m = torch.sparse_csc_tensor([0, 2, 3], [0, 2, 1], b[:3, 0]); (m.shape, m.to_dense())
[make([0, 1, 2], [1, 0], b.view(2, 2, 2)).to_dense() for make in (torch.sparse_bsr_tensor, torch.sparse_bsc_tensor)]
f = io.BytesIO(); torch.save(s.to_sparse_bsc((2, 2)), f); f.seek(0); m = torch.load(f); (m.layout, m.to_dense())
s.to_sparse_csc().crow_indices() # fails
s.to_sparse_bsr((3, 3)) # fails
(s.sparse_resize_((5, 6), 2, 0).to_dense(), s.sparse_resize_and_clear_((2, 3), 1, 1).to_dense(), s.dense_dim())
s.sparse_resize_((2, 2), 2, 0) # fails
check = torch.sparse.as_sparse_gradcheck(torch.autograd.gradcheck); [check(lambda m: m.to_dense(), torch.sparse_coo_tensor(s.indices(), s.values().double(), (4, 4), requires_grad=True), masked=each) for each in (True, False)]
n = nested.nested_tensor([a[:1], b]); (n.unbind(), n.dim(), n.size(0), n.is_nested, (n * n + 1).relu().unbind(), nested.to_padded_tensor(n, 7, (2, 5, 4)), repr(nested.nested_tensor([[1], [2, 3]])))
nested.nested_tensor([a[:1], b]).size(1) # fails
y = F.layer_norm(F.gelu(F.linear(j, b.T)), (2,)); (y.values(), y.offsets(), y.size(2), torch.autograd.grad(y.values()[:, 0].sum(), a))
q = j.unflatten(-1, (2, 2)).transpose(1, 2); F.scaled_dot_product_attention(q, q, q).transpose(1, 2).flatten(2).unbind()
(j.sum(1), j.mean(1), j.sum(-1).unbind(), j.softmax(-1).unbind(), j.softmax(1).unbind(), (j @ b).unbind(), j[1], [each.unbind() for each in j.chunk(2, -1)])
((j + a[0]).unbind(), (j * a[:2, None]).unbind(), (1 - j).unbind(), j.transpose(1, 2) @ j, j.unsqueeze(2).unbind())
n = nested.nested_tensor([b, b[:1]], layout=torch.jagged, requires_grad=True); n.sin().values().sum().backward(); n.grad.unbind()
n = nested.nested_tensor_from_jagged(b, torch.tensor([0, 1, 4])); b.mul_(2); (n.unbind(), nested.nested_tensor_from_jagged(b, torch.tensor([0, 2, 4]), torch.tensor([1, 2])).unbind())
(nested.narrow(a.detach(), 1, torch.tensor([0, 1, 2, 0]), torch.tensor([1, 2, 2, 4]), torch.jagged).unbind(), nested.masked_select(b, b > 0).unbind())
F.embedding(nested.nested_tensor([[0, 3], [1]], layout=torch.jagged), b).unbind()
seen = []; torch.vmap(lambda x: seen.append(torch.func.debug_unwrap(x * 2)) or x)(b); (seen, torch.func.debug_unwrap(b))
torch.func.grad(lambda x: x.sin().sum())(a).grad_fn.name().isidentifier()
O = torch.overrides; (torch.add in O.get_overridable_functions()[torch], O.get_testing_overrides()[torch.mm](b, b), torch.manual_seed in O.get_ignored_functions(), torch.mm in O.get_ignored_functions())
torch.use_deterministic_algorithms(True); made = (torch.empty(2), torch.empty_like(b, dtype=torch.int8)); torch.use_deterministic_algorithms(False); made
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source, evaluates_like_pytorch):
    a, b = torch.randn(4, 4, requires_grad=True), torch.randn(4, 2)
    jagged = nested.as_nested_tensor([a[:1], a[1:]], layout=torch.jagged)
    given = {"a": a, "b": b, "j": jagged, "s": a.detach().relu().to_sparse(), "F": F, "io": io}
    evaluates_like_pytorch(source, globals() | given, 1e-3)


def test_saved_tensors_pass_through_hooks(device, maybe_compile, like_pytorch):
    x = torch.randn(4, 3).to(device).requires_grad_()
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.LayerNorm(4), nn.Linear(4, 2), nn.Tanh()).to(device)
    loss = maybe_compile(lambda: (model(x.T[1:]) * x[0, 0].expand(2, 2)).square().sum())
    for hooks in (graph.save_on_cpu(), graph.saved_tensors_hooks(lambda t: t.tolist(), torch.tensor)):
        with hooks:
            total = loss()
        like_pytorch(torch.autograd.grad(total, [x, *model.parameters()]))


def test_what_a_hook_packs_is_used_and_freed(like_pytorch):
    class Box:
        def __init__(self, tensor):
            self.tensor = tensor.detach().round()
            boxes.append(weakref.ref(self))

    boxes, x = [], (4 * torch.randn(3)).requires_grad_()
    with graph.saved_tensors_hooks(Box, lambda box: box.tensor):
        y = x.sin()
        like_pytorch(len(boxes))
    like_pytorch(torch.autograd.grad(y.sum(), x), x.tolist())
    gc.collect()
    like_pytorch([box() for box in boxes])
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"):
        graph.save_on_cpu().__enter__()
    with graph.allow_mutation_on_saved_tensors():
        y = x.clone()
        total = (y * y).sum()
        y.sin_()
        like_pytorch(torch.autograd.grad(total, x))


def test_hooks_on_nodes(device, like_pytorch):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            seen.append(isinstance(ctx, torch.autograd.function.BackwardCFunction))
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad

    seen, (a, b) = [], (torch.randn(2).to(device).requires_grad_() for _ in range(2))
    product = a * b
    y = Twice.apply(product)
    product.grad_fn.metadata["name"] = "product"
    product.grad_fn.register_prehook(lambda outputs: (outputs[0] + 1,))
    product.grad_fn.register_hook(lambda inputs, outputs: seen.append(outputs) or (inputs[1], inputs[0]))
    product.grad_fn.register_hook(lambda *_: 1 / 0).remove()
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * 3,))
    leaf = product.grad_fn.next_functions[0][0]
    leaf.register_prehook(lambda outputs: (-outputs[0],))
    leaf.register_hook(lambda inputs, outputs: seen.append(a.grad.clone()))
    y.sum().backward()
    like_pytorch(a.grad, b.grad, seen, product.grad_fn.metadata)


def test_an_operator_of_ones_own(device, maybe_compile, like_pytorch):
    @torch.library.custom_op("mine::scaled_sin", mutates_args=(), tags=[torch.Tag.pointwise])
    def scaled_sin(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
        return x.sin() * scale

    x = torch.randn(3).to(device).requires_grad_()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        scaled_sin(x).sum().backward()
    scaled_sin.register_fake(lambda x, scale=2.0: torch.empty_like(x))
    scaled_sin.register_autograd(
        lambda ctx, grad: (grad * ctx.saved_tensors[0], None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
    )
    y = maybe_compile(lambda: torch.ops.mine.scaled_sin(x, 3.0) + scaled_sin(x))()
    like_pytorch(y, torch.autograd.grad(y.sum(), x), scaled_sin(x.to("meta")).is_meta)
    like_pytorch(torch.Tag.pointwise in torch.ops.mine.scaled_sin.default.tags)


def test_a_mapped_file_takes_writes(like_pytorch):
    torch.save({"w": torch.randn(3)}, "w.pt")
    for flags in (mmap.MAP_PRIVATE, mmap.MAP_SHARED):
        with torch.serialization.set_default_mmap_options(flags):
            torch.load("w.pt", mmap=True)["w"].mul_(2)
            like_pytorch(torch.serialization.get_default_mmap_options(), torch.load("w.pt", mmap=True))


def test_a_package_places_storages(like_pytorch):
    places, seen = ["shelf"], []

    def restore(storage, location):
        return (seen.append(len(storage)) or storage) if location == "shelf" else None

    torch.serialization.register_package(1, lambda storage: places.pop() if places else None, restore)
    torch.save(torch.randn(3), "w.pt")
    like_pytorch(torch.load("w.pt"), seen)


def test_loading_by_swapping(like_pytorch):
    class Doubling(torch.Tensor):
        def module_load(self, other, assign=False):
            return (2 * other).detach()

    model = nn.Module()
    model.register_buffer("b", torch.zeros(2).as_subclass(Doubling))
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict({"b": torch.ones(2)})
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    like_pytorch(model.b)


def test_a_checkpoint_tells_how_its_runs_differ():
    steps = [lambda x: x[:1].tanh().cos(), lambda x: x.exp().sin()]
    with checkpoint.set_checkpoint_debug_enabled(True):
        y = checkpoint.checkpoint(lambda x: steps.pop()(x), torch.ones(2, requires_grad=True), use_reentrant=False)
    with pytest.raises(checkpoint.CheckpointError, match=r"(?s)Operations.*exp.*Operations.*tanh"):
        y.sum().backward()


def test_replacements_of_flash_attention(like_pytorch):
    seen, attention = [], nn.attention
    handle = type("Handle", (), {"remove": lambda self: seen.append("removed")})()
    attention.register_flash_attention_impl("mine", register_fn=lambda: seen.append("installed") or handle)
    attention.activate_flash_attention_impl("mine")
    like_pytorch("mine" in attention.list_flash_attention_impls(), attention.current_flash_attention_impl())
    attention.restore_flash_attention_impl()
    like_pytorch(seen, attention.current_flash_attention_impl())


HUBCONF = '''
def layer(width):
    """A layer."""
    from hub_parts import Linear
    return Linear(width, 1)
'''


def test_models_of_a_repository(like_pytorch, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", ".")
    folder = Path("hub/someone_models_v1")
    folder.mkdir(parents=True)
    (folder / "hubconf.py").write_text(HUBCONF)
    (folder / "hub_parts.py").write_text("from torch.nn import Linear")
    like_pytorch(torch.hub.load(str(folder), "layer", 2, source="local").weight)
    like_pytorch(torch.hub.list("someone/models:v1", trust_repo=True), torch.hub.help("someone/models:v1", "layer"))


@pytest.mark.brazier
def test_a_repository_is_downloaded_once_it_is_trusted(monkeypatch):
    def download(url, file):
        if not url.endswith("someone/models/archive/refs/heads/master.zip"):
            raise HTTPError(url, 404, "", None, None)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("models-master/hubconf.py", HUBCONF)

    answers = ["y", "n"]
    monkeypatch.setenv("TORCH_HOME", ".")
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    monkeypatch.setattr("builtins.input", lambda _: answers.pop())
    with pytest.raises(RuntimeError, match="not trusted"):
        torch.hub.list("someone/models")
    assert torch.hub.list("someone/models") == torch.hub.list("someone/models") == ["layer"]


@pytest.mark.parametrize("changed", ["", "automatic_dynamic_shapes", "assume_static_by_default"])
def test_settings_of_the_compiler(changed, request, like_pytorch):
    config = torch.compiler.config
    wanted = {"fail_on_recompile_limit_hit": True, "recompile_limit": 2 - (changed == "assume_static_by_default")}
    for name, value in (wanted | ({changed: False} if changed else {})).items():
        request.addfinalizer(partial(setattr, config, name, getattr(config, name)))
        setattr(config, name, value)
    torch.compiler.reset()
    compiled, done = torch.compile(lambda x: x.sin() + 1, backend="aot_eager"), []
    try:
        for size in (3, 5, 7, 9):
            done.append(len(compiled(torch.ones(size))))
    except Exception as error:  # noqa: BLE001
        done.append(type(error).__name__)
    like_pytorch(done)


def test_a_constant_result_is_computed_once(like_pytorch):
    counter = iter(range(1, 9))
    scale = torch.compiler.assume_constant_result(lambda: next(counter))
    compiled = torch.compile(lambda x: x * scale(), backend="eager")
    like_pytorch([compiled(torch.ones(1)) for _ in range(3)], scale())


@pytest.mark.brazier
def test_a_limit_of_the_gpu_is_an_accelerator_error():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with pytest.raises(torch.AcceleratorError):
        torch.ones(2**31 - 1, dtype=torch.int64, device="cuda")[0].item()
