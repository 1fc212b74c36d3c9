"""Matplotlib's back end: Agg draws a figure, and Charts shows it."""

from typing import Any

import _brazier_app as app
from matplotlib import is_interactive
from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

_WIDTH = 1280
"""In pixels: enough for a panel on a sharp screen."""
_titles: set[str] = set()


def _new_title(figure: Any) -> str:
    """A later picture of the same title replaces the earlier one, so each figure gets its own."""
    axes = figure.get_axes()
    wanted = figure.get_suptitle() or figure.get_label() or (axes[0].get_title() if len(axes) == 1 else "")
    title = wanted if wanted and wanted not in _titles else f"{wanted or 'Figure'} {len(_titles) + 1}"
    _titles.add(title)
    return title


class FigureManager(FigureManagerBase):
    title: str | None = None

    def show(self) -> None:
        figure: Any = self.canvas.figure
        if not figure.get_axes() and not figure.images and not figure.texts:
            return
        self.title = self.title or _new_title(figure)
        dpi = figure.dpi
        figure.dpi = _WIDTH / max(figure.get_size_inches())
        try:
            canvas: Any = self.canvas
            canvas.draw()
            pixels = canvas.buffer_rgba()
            app.figure(self.title, pixels.shape[1], pixels.shape[0], pixels.tobytes())
        finally:
            figure.dpi = dpi

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        """A call that would wait for its windows to be closed is done with those figures."""
        for manager in Gcf.get_all_fig_managers():
            manager.show()
        if block or (block is None and not is_interactive()):
            Gcf.destroy_all()


class FigureCanvas(FigureCanvasAgg):
    manager_class: Any = FigureManager

    def print_figure(self, *args: Any, **kwargs: Any) -> Any:
        """A figure that is saved is shown too."""
        result = super().print_figure(*args, **kwargs)
        if self.manager:
            self.manager.show()
        return result
