"""Other packages, and the README's script, unchanged."""

import sys
from pathlib import Path
from types import SimpleNamespace

import einops
import matplotlib.pyplot as plt
import pytest
import torch
from einops.layers.torch import EinMix, Rearrange, Reduce
from torch import nn


def test_einops(device, maybe_compile, like_pytorch):
    mix = EinMix("b t c -> b t d", "c d", "d", c=12, d=4)
    model = nn.Sequential(Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2), mix, Reduce("b t d -> b d", "max"))

    def run(x):
        packed, shapes = einops.pack([model(x), einops.reduce(x, "b c h w -> b c", "mean")], "b *")
        first = einops.repeat(einops.unpack(packed, shapes, "b *")[0], "b d -> b (d 2)")
        return einops.einsum(first, first, "a d, b d -> a b")

    model.to(device)
    like_pytorch(maybe_compile(run)(torch.randn(2, 3, 4, 4).to(device)))


def test_the_readmes_sample(capsys, like_pytorch):
    exec((Path(__file__).parents[3] / "README.md").read_text().split("```python\n")[1].partition("```")[0], {})
    like_pytorch([float(line) for line in capsys.readouterr().out.split()], tolerance=2e-4)


def test_matplotlib(like_pytorch):
    x = torch.linspace(0, 1, 5)
    figure, axes = plt.subplots()
    (line,) = axes.plot(x, x**2)
    (listed,) = axes.plot(list(x))
    image, (counts, _, _) = axes.imshow(torch.rand(3, 4, 4).permute(1, 2, 0)), axes.hist(x, 2)
    axes.scatter(x, x, c=x > 0.5)
    figure.savefig("figure.png", dpi=20)
    like_pytorch(line.get_xydata(), listed.get_xydata(), image.get_array().data, counts)


@pytest.mark.brazier
def test_the_playgrounds_back_end_shows_matplotlibs_figures(monkeypatch):
    shown = []
    monkeypatch.setitem(sys.modules, "_brazier_app", SimpleNamespace(figure=lambda *given: shown.append(given)))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "worker/python/brazier_runner")
    plt.close("all")
    plt.switch_backend("module://figures")
    try:
        for _ in range(2):
            plt.figure(figsize=(4, 2), facecolor="red")
            plt.plot(torch.arange(3.0))
            plt.title("Loss")
            plt.show()
    finally:
        plt.switch_backend("Agg")
    assert [(title, width, height) for title, width, height, _ in shown] == [("Loss", 1280, 640), ("Loss 2", 1280, 640)]
    assert (len(shown[0][3]), shown[0][3][:4]) == (4 * 1280 * 640, bytes([255, 0, 0, 255]))
