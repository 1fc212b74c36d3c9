"""Indexing, keyword and in-place forms, dtypes and printing."""

from math import inf, nan

import torch
import torch.nn.functional as F
from support import data, ints, leaf, refuses, show, wait


def odd_indexing() -> None:
    x = data(3, 4, 5)
    rows, columns = ints([2, 0]), ints([[1], [3]])
    show([x[-1], x[:, -1, :], x[..., None, 1:4:2], x[None, ..., 0], x[1, 2, 3], x[5:], x[:, -100:2]])
    show([x[rows], x[rows, :, rows], x[:, rows, columns], x[[0, 2], [1, 3]], x[rows, 1], x[0, :, [4, 4]]])
    show([x[ints(1)], x[..., ints([-1])], x[torch.arange(3), ints([3, 1, 0])], x[:, None, rows], x[True]])
    show([wait(x[x > 0.5]), wait(x[:, data(4) > 0]), wait(x[data(3, 4) > 0, 1:])])
    x[0] = 1
    x[:, 1, ::2] = data(3, 3)
    x[rows, rows] = data(5)
    x[x < -0.5] = 0
    x[1, :, 0] += 2
    x[rows] *= 3
    x[..., 1:3] = x[..., 3:5] + 1
    x[data(3) > 0] = data(5)
    x[2, 2] = ints([1, 2, 3, 4, 5])
    show(x)
    y = torch.zeros(2, 3)
    y[data(2, 3) > 0] = wait(data(2, 3)[data(2, 3) > 0])
    show(y)
    refuses(lambda: x[3])
    refuses(lambda: x[0, 0, 0, 0])
    refuses(lambda: x[::-1])
    refuses(lambda: x[data(2)])


def keyword_forms() -> None:
    x = data(2, 3, 4)
    show([x.sum(dim=(0, 2), keepdim=True), torch.mean(input=x, dim=-1), x.max(dim=1).indices, x.max()])
    show([x.var(-1, unbiased=False), x.std(dim=0, correction=0), x.norm(p=1, dim=2), x.argmax(dim=-1, keepdim=True)])
    show([torch.cat(tensors=[x, x], dim=-1).shape, x.view(size=(6, 4)).shape, x.permute(dims=(2, 0, 1)).stride()])
    show([x.clamp(min=0), x.clamp(max=0.2), torch.topk(x, k=2, largest=False).values, x.sort(descending=True)[1]])
    show([torch.zeros(size=(2, 1)), torch.full((2,), fill_value=0.5), torch.arange(start=1, end=7, step=2)])
    show([torch.linspace(0, 1, steps=3), torch.eye(n=2), x.new_zeros(2, 1), torch.ones_like(x, dtype=torch.bool).all()])
    show([x.split(split_size=3, dim=2)[1], x.chunk(chunks=2, dim=1)[1], x.flatten(start_dim=1).shape])
    show([F.pad(x, pad=(1, 0), value=2).sum(), F.softmax(x, dim=1), x.repeat_interleave(2, dim=0).shape])
    show([x.size(dim=1), x.size(-1), x.stride(dim=0), x.ndimension(), x.nelement(), x.mT.is_contiguous()])
    show([x.sum(axis=1), x.mean(axis=0, keepdims=True), torch.cat([x, x], axis=1).shape])
    show([torch.numel(x), torch.is_floating_point(x), x.itemsize, x.nbytes, x.is_complex(), x.is_signed()])
    show([x.expand(2, -1, -1, -1).shape, x.type(torch.int32).dtype, torch.where(x > 0, x, 0.5), x.max(x * 2)])
    refuses(lambda: x.sum(dimension=1))
    refuses(lambda: x.view(5, -1))
    refuses(lambda: x.transpose(0, 1).view(-1))
    refuses(lambda: x @ x)


def in_place_forms() -> None:
    x = data(3, 4)
    row = x[1]
    x.mul_(2).add_(data(4), alpha=0.5).clamp_(-1, 1).abs_().sqrt_()
    show(row)
    x.t()[0].fill_(7)
    x.masked_fill_(data(3, 4) > 0.5, -inf).sigmoid_()
    x.scatter_(1, ints([[0], [3], [1]]), 5)
    x.index_add_(0, ints([0, 0]), data(2, 4))
    x.diagonal().zero_()
    x.addcmul_(x.clone(), data(4), value=0.1).lerp_(data(3, 4), 0.25).tril_(1)
    x.index_put_((ints([0, 0]), ints([1, 1])), data(2), accumulate=True)
    show([x, F.relu(x, inplace=True) is x])
    x.unsqueeze_(0).transpose_(1, 2)
    show(x)
    row.unsqueeze_(1)
    show([row, data(2, 3).view(1, 6).squeeze_(), torch.zeros(2, 3).fill_diagonal_(2)])
    show([data(7, 2).fill_diagonal_(0, wrap=True), data(2, 2, 2).fill_diagonal_(-inf)])
    refuses(lambda: data(3).add_(data(2, 3)))
    refuses(lambda: ints([1]).mul_(0.5))
    refuses(lambda: data(1).expand(3).add_(data(3)))


def out_arguments() -> None:
    x, out = data(2, 3), torch.zeros(2, 3)
    show([torch.add(x, 1, out=out) is out, out])
    torch.matmul(data(2, 2), x, out=out)
    torch.sum(x, 0, out=out[0])
    show(out)
    refuses(lambda: torch.add(x, 1, out=ints([[1, 2, 3], [4, 5, 6]])))
    refuses(lambda: torch.add(leaf(2, 3), 1, out=out))


def promotion_on_cpu() -> None:
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *floats]
    for a in dtypes:
        x = torch.ones(2, dtype=a)
        show([torch.result_type(x, torch.ones(2, dtype=b)) for b in dtypes])
        show([torch.result_type(x, torch.ones([], dtype=b)) for b in dtypes])
        show([x + 1, x * 0.5, x / 2, x + True, x.sum(), x.exp(), x.cumsum(0), x > 0.5])
        show([x + torch.ones(2, dtype=torch.int8), x * torch.ones([], dtype=torch.float64), torch.cat([x, data(1)])])


def conversions() -> None:
    x = torch.tensor([-2.7, -0.5, 0, 0.5, 1.5, 100.9])
    show([x.long(), x.int(), x.short(), x.char(), x.abs().byte(), x.bool(), x.half(), x.bfloat16()])
    show([x.to(torch.int64).to(x), x.type_as(ints([1])), x.to(dtype=torch.half).float(), x.bool().half()])
    show([x.to(torch.float32) is x, x.to(x.device) is x, x.to(x.dtype, copy=True) is x, x.contiguous() is x])
    show([x.to(x.device, torch.half, False, True).dtype, x.to(torch.float32, False, True) is x])
    show(
        [torch.tensor([70000.5, 1e-8, nan]).half(), ints([300, -1]).byte(), ints([200]).char(), ints([257]).bfloat16()]
    )
    ten = int(10.0)
    show([ints([250]).byte() + ten, ints([-7]) // 2, ints([-7]) % 3, ints([7]) / 2, ints([2]) ** 10, ~ints([5])])
    show([wait(x.long().tolist()), wait(x.bool().tolist()), wait(ints(3).item()), wait(x[1].half().item())])
    show([leaf(2).long().requires_grad, leaf(2).half().requires_grad])
    show(data(1, 2, 2, 2).to(memory_format=torch.channels_last).stride())
    refuses(lambda: ints([1]).mean())
    refuses(lambda: data(2, 2) @ data(2, 2).half())
    refuses(lambda: ints([1]).requires_grad_())
    refuses(lambda: x.item())


def printing_on_cpu() -> None:
    for x in [data(3), data(2, 2, 3), data(), data(30), data(40, 40), data(11, 10, 10), data(4) * 1e6, data(4) * 1e-6]:
        show(str(x))
    for x in [torch.ones(2, 2), torch.zeros(0), torch.zeros(2, 0), torch.tensor([nan, -inf, 1.5]), torch.arange(40)]:
        show(str(x))
    for x in [ints([[1, -20], [300, 4]]), ints(7), ints([1]).int(), data(3) > 0, data(2).half(), data(2).double()]:
        show(str(x))
    for x in [leaf(2), torch.tensor([1e10, 1]), torch.tensor([0.001, 100.5]), ints([]), torch.tensor([nan, 1])]:
        show(str(x))
    show(str(torch.nn.Parameter(data(2))))
    torch.set_printoptions(precision=2, threshold=5, edgeitems=1, linewidth=40)
    show([str(data(7)), str(data(3, 3))])
    torch.set_printoptions(profile="default")
    show(str(data(7)))


def numerical_hard_cases() -> None:
    x = torch.tensor([-100.0], requires_grad=True)
    x.sigmoid().backward()
    show([torch.tensor([44, 50, 1000, -1000]).tanh(), F.softplus(torch.tensor([100.0])), x.grad])
    show([torch.tensor([-2.0, -3, 0]) ** torch.tensor([2.0, 3, 0]), torch.tensor([-2.0]) ** 0.5])
    y = torch.tensor([nan, 1, inf])
    show(torch.where(y.isnan(), 0, y))
    first = ints([1, 0]).bool()
    z = torch.tensor([1.0, 2])
    show([z.masked_fill(first, nan), z.masked_fill(first, -inf).softmax(0)])
    empty = torch.zeros(2, 0)
    show([empty + torch.ones(2, 1), empty @ empty.t(), empty.sum(), empty.mean()])
