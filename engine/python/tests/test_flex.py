import pytest
import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch.nn.attention.flex_attention import and_masks, create_block_mask, create_mask, flex_attention


def test_flex_attention(device, maybe_compile, like_pytorch):
    q, k, v = (torch.randn(1, heads, 20, 8).to(device) for heads in (4, 2, 2))
    slopes, documents = torch.rand(4).to(device), torch.arange(20, device=device) // 9
    shown = and_masks(lambda b, h, i, j: i >= j, lambda b, h, i, j: (documents[i] == documents[j]) & (i - j < 5))
    mask = create_block_mask(shown, None, None, 20, 20, device, BLOCK_SIZE=8)

    def alibi(score, b, h, i, j):
        return 2.5 * torch.tanh(score / 2.5) - slopes[h] * (i - j)

    attend = maybe_compile(lambda q: flex_attention(q * 2, k, v, alibi, mask, enable_gqa=True) + 1)
    like_pytorch(attend(q), attend(-q), mask.to_dense(), mask.sparsity(), mask.kv_num_blocks, mask.shape)
    like_pytorch(create_mask(shown, None, 2, 20, 20, device))


@pytest.mark.brazier
def test_flex_gradients(maybe_compile):
    q, k, v, bias = leaves = [torch.randn(1, 2, 8, 8, requires_grad=True) for _ in range(4)]
    attend = maybe_compile(lambda: flex_attention(q, k, v, lambda score, b, h, i, j: score + bias[b, h, i, j]))
    results = attend(), torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), leaves) for each in results))
    with pytest.raises(RuntimeError, match="torch.where"):
        flex_attention(q, k, v, lambda score, b, h, i, j: score if i > j else -score)


@pytest.mark.parametrize("mode", ["pointwise", "generic", "complex"])
def test_associative_scan(mode, device, like_pytorch):
    a, b = (torch.randn(3, 7).to(device).requires_grad_() for _ in range(2))
    xs = (torch.polar(a.sigmoid(), b), b * 1j) if mode == "complex" else (a, b)
    # PyTorch has the first mode only for CUDA.
    mode = mode.replace("complex", "pointwise") if "brazier" in torch.__version__ else "generic"
    _, states = associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), xs, 1, True, mode)
    like_pytorch(states, torch.autograd.grad(states.abs().square().sum(), (a, b)))
