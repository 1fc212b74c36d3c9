"""Ties other packages to the app, each once it has been imported."""

import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import _brazier_app as app
from pyodide.ffi import JsException, can_run_sync, run_sync

_FIGURES = f"{__package__}.figures"


def _adapt_tqdm(module: Any) -> None:
    """The outermost open bar is the app's. Only a bar that tqdm would leave on the screen is printed, at its end."""
    bar_type = module.tqdm
    display, close = bar_type.display, bar_type.close
    # Its monitor is a thread.
    bar_type.monitor_interval = 0

    def is_on_console(bar: Any) -> bool:
        return not getattr(bar, "disable", True) and any(bar.fp == stream for stream in (sys.stderr, sys.stdout))

    def display_in_app(bar: Any, msg: str | None = None, pos: int | None = None) -> Any:
        if not is_on_console(bar):
            return display(bar, msg, pos)
        if bar.pos == 0 and msg is None:
            label = bar.format_meter(**{**bar.format_dict, "ncols": 0, "bar_format": None})
            app.progress(min(bar.n / bar.total, 1) if bar.total else 0, label)
        return False

    def close_in_app(bar: Any) -> None:
        if not is_on_console(bar) or not hasattr(bar, "last_print_t"):
            return close(bar)
        is_outermost, console = bar.pos == 0, bar.fp
        bar.fp = io.StringIO()
        bar.sp = lambda text: None
        close(bar)
        if is_outermost:
            app.progress(0, "")
        if bar.leave or (bar.leave is None and is_outermost):
            console.write(f"{bar}\n")
        return None

    bar_type.display, bar_type.close = display_in_app, close_in_app
    bar_type.clear = lambda bar, nolock=False: None


def _adapt_notebook_tqdm(module: Any) -> None:
    """There are no widgets here."""
    plain = importlib.import_module("tqdm.std")
    module.tqdm = module.tqdm_notebook = plain.tqdm
    module.trange = module.tnrange = plain.trange


def _adapt_urllib(module: Any) -> None:
    """There are no sockets here, so the app downloads."""

    def open_through_app(handler: object, request: Any) -> Any:
        if not can_run_sync():
            raise module.URLError("this browser cannot wait for a download (it lacks JSPI). Drop the file instead")
        try:
            answer = run_sync(importlib.import_module("js").fetch(request.full_url, method=request.get_method()))
            body = run_sync(answer.arrayBuffer()).to_bytes()
        except JsException as error:
            raise module.URLError(error.message) from None
        headers = importlib.import_module("email").message_from_string(f"Content-Length: {len(body)}\n")
        response = module.addinfourl(io.BytesIO(body), headers, request.full_url, answer.status)
        response.msg = "OK" if answer.ok else body.decode()
        return response

    module.HTTPHandler.http_open = open_through_app
    # Without real TLS, there may be no handler for https at all.
    module.HTTPHandler.https_open = open_through_app
    if hasattr(module, "HTTPSHandler"):
        module.HTTPSHandler.__init__ = lambda handler, *args, **kwargs: module.AbstractHTTPHandler.__init__(handler)
        module.HTTPSHandler.https_open = open_through_app


def _adapt_matplotlib(module: Any) -> None:
    """A script may ask for a window's back end, or for Agg so that it needs none. Its figures go to Charts anyway."""
    use = module.use
    module.use = lambda backend, *, force=True: use(f"module://{_FIGURES}", force=force)


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "matplotlib": _adapt_matplotlib,
    "tqdm.notebook": _adapt_notebook_tqdm,
    "tqdm.std": _adapt_tqdm,
    "urllib.request": _adapt_urllib,
}


class _AdaptingLoader:
    def __init__(self, loader: Any, adapt: Callable[[Any], None]) -> None:
        self._loader, self._adapt = loader, adapt

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._adapt(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            spec.loader = _AdaptingLoader(spec.loader, _ADAPTERS[name])
        return spec


def on_import(name: str, adapt: Callable[[Any], None]) -> None:
    _ADAPTERS[name] = adapt
    if name in sys.modules:
        adapt(sys.modules[name])


def install() -> None:
    os.environ["MPLBACKEND"] = f"module://{_FIGURES}"
    sys.meta_path.insert(0, _Finder())
    for name, adapt in _ADAPTERS.items():
        on_import(name, adapt)


def show_open_figures() -> None:
    """As a notebook does, for a script that never calls `show`."""
    if _FIGURES in sys.modules:
        sys.modules[_FIGURES].FigureManager.pyplot_show()
