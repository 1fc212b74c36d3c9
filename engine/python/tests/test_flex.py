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


def test_decoding_with_a_row_of_a_mask(device, like_pytorch):
    q, k, v = torch.randn(3, 1, 1, 20, 8).to(device)

    def shown(b, h, i, j):
        mask = i + 10 >= j
        mask &= j > 1
        return mask

    def floored(score, b, h, i, j):
        score *= 2
        return torch.maximum(score, torch.tensor(-0.5))

    whole = create_block_mask(lambda b, h, i, j: (i >= j) & (j > 1), None, None, 20, 20, device, BLOCK_SIZE=8)
    row = whole[:, :, 1]
    row.mask_mod, row.seq_lengths = shown, (1, 20)
    like_pytorch(flex_attention(q[:, :, 10:11], k, v, floored, row), whole[0, :, 1:].shape, whole._adjust(9, 8).shape)


@pytest.mark.brazier
def test_flex_gradients(maybe_compile):
    q, k, v, bias = leaves = [torch.randn(1, 2, 8, 8, requires_grad=True) for _ in range(4)]
    attend = maybe_compile(lambda: flex_attention(q, k, v, lambda score, b, h, i, j: score + bias[b, h, i, j]))
    results = attend(), torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), leaves) for each in results))
    with pytest.raises(RuntimeError, match="torch.where"):
        flex_attention(q, k, v, lambda score, b, h, i, j: score if i > j else -score)
    with pytest.raises(RuntimeError, match="captured tensor"):
        flex_attention(q, k, v, lambda score, b, h, i, j: score + k.detach().mul_(2)[b, h, i, j])


@pytest.mark.parametrize("mode", ["pointwise", "generic", "complex"])
def test_associative_scan(mode, device, like_pytorch):
    a, b = (torch.randn(3, 7).to(device).requires_grad_() for _ in range(2))
    xs = (torch.polar(a.sigmoid(), b), b * 1j) if mode == "complex" else (a, b)
    # PyTorch has the first mode only for CUDA.
    mode = mode.replace("complex", "pointwise") if "brazier" in torch.__version__ else "generic"
    _, states = associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), xs, 1, True, mode)
    like_pytorch(states, torch.autograd.grad(states.abs().square().sum(), (a, b)))
