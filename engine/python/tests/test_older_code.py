"""What older scripts call and import."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torchvision import transforms

CALLS = """
torch.add(x, 2, y), x.clone().sub_(0.5, y), x.clone().addcmul_(2, x, y), x.addcdiv(-0.1, x, y), torch.add(x, 2)
torch.addmm(2, x, 3, x, y), x.clone().addmm_(2, 3, x, y), x.addmm(0.5, x, y), torch.addmm(0.5, x, x, y)
torch.einsum(x, [0, 1], y, [1, 2], [2, 0]), torch.einsum(x, [..., 30], y, [30, 1]), torch.einsum(x, [1, 0])
from torch.optim.adamw import AdamW; from torch.autograd.variable import Variable; AdamW.__name__, Variable(x)
from torch.nn.utils.weight_norm import WeightNorm; from torch.nn.parallel.distributed import DistributedDataParallel; nn.utils.weight_norm(m).weight_g
from torch.utils.data._utils.collate import default_collate; from torchvision.datasets.folder import default_loader; default_collate([1])
torch.save(x, "a.pt"); torch.hub.load_state_dict_from_url(__import__("pathlib").Path("a.pt").resolve().as_uri(), "kept")
seen = []; m.register_forward_hook(lambda *given, seen=seen: seen.append(given[2]), always_call=True); pytest.raises(RuntimeError, m, x[0, :2]); seen
prune.l1_unstructured(m, "weight", 0.3); prune.random_unstructured(m, "weight", amount=2); m(x), m.state_dict(), prune.is_pruned(m)
prune.ln_structured(m, "weight", 1, 2, 0); prune.random_structured(m, "weight", 0.5, 0); prune.remove(m, "weight").state_dict()
prune.global_unstructured([(m, "weight"), (m, "bias")], prune.L1Unstructured, amount=0.5); m(x).sum().backward(); m.weight_orig.grad, m.bias
blur = transforms.GaussianBlur((3, 5)); image = torch.rand(3, 6, 7); blur(image), blur((255 * image).byte())
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", CALLS.strip().splitlines())
def test_older_call(source, evaluates_like_pytorch):
    x, y = torch.randn(2, 3, 3)
    evaluates_like_pytorch(
        source, globals() | {"x": x, "y": y, "m": nn.Linear(3, 4), "prune": prune, "transforms": transforms}
    )
