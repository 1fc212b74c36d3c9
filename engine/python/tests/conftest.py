"""The tests run under both packages. Under PyTorch they record what they see, and under Brazier they compare with that.

python -m pytest engine/python/tests      with PyTorch and torchvision installed, to record
npm run check:python                      to check
"""

import gzip
import json
import math
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

IS_BRAZIER = "brazier" in torch.__version__
FOLDER = Path(__file__).with_name("recorded")
# Of a larger tensor, this many elements are kept, and the sum of all sizes.
SAMPLES = 12


@cache
def recordings_of(module):
    file = FOLDER / f"{module}.json.gz"
    return json.loads(gzip.decompress(file.read_bytes())) if file.exists() else {}


def digest(value):
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().flatten()
        flat = (torch.view_as_real(flat.resolve_conj()).flatten() if flat.is_complex() else flat).tolist()
        total = [float(sum(abs(x) for x in flat if math.isfinite(x)))] if len(flat) > SAMPLES else []
        samples = flat[:: max(len(flat) // SAMPLES, 1) | 1]
        return [str(value.dtype), list(value.shape), value.requires_grad, digest(samples + total)]
    if isinstance(value, np.ndarray):
        return ["array", digest(torch.tensor(value.copy()))]
    if isinstance(value, dict):
        return [[str(key), digest(each)] for key, each in value.items()]
    if isinstance(value, (list, tuple)):
        return [digest(each) for each in value]
    if isinstance(value, complex):
        return digest([value.real, value.imag])
    if isinstance(value, (float, np.floating)):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, (int, str)) else repr(value)


def differences(got, want, tolerance, path=()):
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        for place, pair in enumerate(zip(got, want, strict=True)):
            yield from differences(*pair, tolerance, (*path, place))
    elif isinstance(want, float) and isinstance(got, float):
        if abs(got - want) > tolerance * (0.1 + abs(want)):
            yield f"at {path}: {got}, not {want}"
    elif type(got) is not type(want) or got != want:
        yield f"at {path}: {got!r}, not {want!r}"


@pytest.fixture
def like_pytorch(request):
    """Call it with values. A test's variants for a device or a mode share one recording."""
    variants = getattr(getattr(request.node, "callspec", None), "params", {})
    own = [str(value) for name, value in variants.items() if name not in ("device", "maybe_compile")]
    key, seen = " ".join([request.node.originalname, *own]), []
    recorded = recordings_of(request.path.stem)

    def check(*values, tolerance=1e-4):
        seen.append(digest(values))
        if IS_BRAZIER:
            found = next(differences(seen[-1], recorded[key][len(seen) - 1], tolerance), None)
            if found:
                pytest.fail(f"check {len(seen)} of {key}\n{found}")
        else:
            recorded[key] = seen

    request.config.used_keys.setdefault(request.path.stem, set()).add(key)
    return check


@pytest.fixture
def evaluates_like_pytorch(like_pytorch):
    """Runs statements, of which the last is an expression. Its value, or the type of the error, must be PyTorch's."""

    def check(source, names, tolerance=1e-4):
        *statements, expression = source.split("; ")
        try:
            exec("\n".join(statements), names)
            value = eval(expression, names)
        except Exception as error:
            if not source.endswith("# fails"):
                raise
            value = type(error).__name__.lstrip("_")
        else:
            assert not source.endswith("# fails")
        like_pytorch(value, tolerance=tolerance)

    return check


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(params=["eager", "compiled"])
def maybe_compile(request):
    """PyTorch's eager mode is the reference for both."""
    return torch.compile if request.param == "compiled" and IS_BRAZIER else lambda function: function


@pytest.fixture(autouse=True)
def fresh_start(request, tmp_path, monkeypatch):
    if request.node.get_closest_marker("brazier") and not IS_BRAZIER:
        pytest.skip("it is about Brazier alone")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def pytest_configure(config):
    config.used_keys = {}
    config.addinivalue_line("markers", "brazier: a test that PyTorch does not run")


def pytest_sessionfinish(session):
    is_whole = not session.config.option.keyword and not any("::" in arg for arg in session.config.args)
    for module, used in {} if IS_BRAZIER else session.config.used_keys.items():
        kept = {key: value for key, value in sorted(recordings_of(module).items()) if key in used or not is_whole}
        text = json.dumps(kept, separators=(",", ":"))
        (FOLDER / f"{module}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
