"""Charts, tables, timings and files. In the playground they go to its panels, and in a terminal they are printed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, _link, _sharing

T = TypeVar("T")


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        _sharing.before_use([value])
        return value.detach()
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(entry) for entry in value] if isinstance(value, (list, tuple, range)) else value


def call_helper(name: str, *args: Any, owns_result: bool = False) -> Any:
    """Calls one of the embedder's helpers. With `owns_result`, the tensors that it gives are new ones."""
    return _link.request("helper", name, [_plain(arg) for arg in args], owns_result)


def has_helper(name: str) -> bool:
    return bool(_link.request("hasHelper", name))


def _options(**given: Any) -> dict[str, Any]:
    """Without those that are None, and under their names in TypeScript."""
    words = {name: name.split("_") for name, value in given.items() if value is not None}
    return {first + "".join(map(str.title, rest)): given[name] for name, (first, *rest) in words.items()}


def plot(
    chart: str,
    x: Any,
    y: Any,
    *,
    x_label: str | None = None,
    y_label: str | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    scatter: bool | None = None,
) -> None:
    """Adds a point, or many, to a live chart. `y` may be a dict of series. A tensor is read without a wait."""
    call_helper(
        "plot", chart, x, y, _options(x_label=x_label, y_label=y_label, log_x=log_x, log_y=log_y, scatter=scatter)
    )


def image(title: str, pixels: Any) -> None:
    """Shows [H, W], [C, H, W] or a grid of [N, C, H, W]. Floats run from 0 to 1, and integers to 255."""
    call_helper("image", title, torch.as_tensor(pixels))


def heatmap(
    title: str, matrix: Any, *, rows: Sequence[str] | None = None, columns: Sequence[str] | None = None
) -> None:
    """Shows a matrix in colours, with a scale."""
    call_helper("heatmap", title, torch.as_tensor(matrix), _options(rows=rows, columns=columns))


def table(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Shows rows, with a column for each key."""
    cells = [{name: v.item() if isinstance(v, Tensor) else v for name, v in row.items()} for row in rows]
    call_helper("table", title, cells)


def progress(done: float, total: float, label: str = "") -> None:
    """Sets the progress bar."""
    call_helper("progress", done, total, label)


def write(text: str) -> None:
    """Prints with no line end."""
    print(text, end="", flush=True)


def _calling(name: str, labels: Sequence[str], work: Callable[..., T], **options: Any) -> T:
    results: list[T] = []
    mode = _link.state.mode.settings

    def run(*index: float) -> Any:
        _link.change_mode(grad=mode.grad, autocast=mode.autocast)
        results[:] = [work(int(index[0])) if options.get("steps") else work()]
        return results[0] if options.get("compare") else None

    call_helper(name, *labels, _link.Function(run), _options(**options))
    return results[0]


def timed(
    chart: str,
    variant: str,
    step: Callable[..., T],
    *,
    compare: bool = False,
    tolerance: float | None = None,
    steps: int | None = None,
) -> T:
    """Runs one step of a loop, waits for the device, and adds its time to a live chart and to the benchmarks.

    With `compare`, what the step returns is checked against the first variant's result of the same step.
    With `steps`, that many run in a row, each with its number from 0, and their mean is taken.
    """
    return _calling("timed", [chart, variant], step, compare=compare, tolerance=tolerance, steps=steps)


def fastest(chart: str) -> str:
    """The variant of a chart of `timed` whose median is the least, among those whose results do not differ."""
    return str(call_helper("fastest", chart))


def profile(label: str, work: Callable[[], T]) -> T:
    """Times each kernel that `work` launches."""
    return _calling("profile", [label], work)


def _keeping(function: Callable[..., Any], device: Any = None) -> _link.Function:
    """The helper only borrows a result, so it is kept until the next."""
    last: list[Any] = []

    def call(*args: Any) -> Any:
        last.clear()
        with torch.device(device or torch.get_default_device()):
            last.append(function(*args))
        return last[0]

    return _link.Function(call)


def benchmark(
    title: str,
    variants: Mapping[str, Any],
    *,
    inputs: Callable[[int], Sequence[Any]] | None = None,
    sizes: Sequence[int] | None = None,
    size_label: str | None = None,
    tolerance: float | None = None,
    milliseconds: float | None = None,
) -> list[dict[str, Any]]:
    """Checks each variant's output against the first's, and times it at each size.

    A variant is a function of the inputs, or a dict of `run` with a `device` and a `dtype` for them.
    """
    described = {}
    for name, variant in variants.items():
        given = dict(variant) if isinstance(variant, Mapping) else {"run": variant}
        device = given.get("device") and torch.device(given["device"])
        described[name] = _options(run=_keeping(given["run"], device), device=device, dtype=given.get("dtype"))
    options = _options(sizes=sizes, size_label=size_label, tolerance=tolerance, milliseconds=milliseconds)
    options |= _options(variants=described, inputs=inputs and _keeping(inputs))
    return list(call_helper("benchmark", title, options))


def current_device() -> torch.device:
    """The device that was picked for the run. In a terminal, the GPU if there is one that is not software."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cpu" if call_helper("currentDevice")["name"] == "cpu" else "cuda")


def by_size(*, tiny: T, small: T, large: T) -> T:
    """Picks the value for the Size setting."""
    return (tiny, small, large)[int(call_helper("bySize", {"tiny": 0, "small": 1, "large": 2}))]


def read_bytes(source: str) -> bytes:
    """Reads a file of the project, or a URL."""
    if "://" in source:
        return bytes(call_helper("readBytes", source))
    with open(source, "rb") as file:
        return file.read()


def read_text(source: str, encoding: str = "utf-8") -> str:
    return read_bytes(source).decode(encoding).replace("\r\n", "\n")


def read_image(source: str, size: Sequence[int] | None = None) -> Tensor:
    """Gives float32 [3, H, W] from 0 to 1, resized if `size` gives (H, W)."""
    return call_helper("readImage", source, _options(size=size), owns_result=True).cpu()


def read_audio(source: str, sample_rate: int = 16_000) -> Tensor:
    """Gives the mono waveform as float32 [samples]."""
    return call_helper("readAudio", source, {"sampleRate": sample_rate}, owns_result=True).cpu()


def sonnets() -> str:
    """Shakespeare's 154 sonnets, about 95,000 characters."""
    return str(call_helper("sonnets"))


def mnist() -> tuple[Tensor, Tensor]:
    """7,000 of MNIST's digits, as uint8 [7000, 28, 28], and their labels. © Yann LeCun and Corinna Cortes."""
    found = call_helper("mnist", owns_result=True)
    return found["images"].cpu(), found["labels"].cpu()
