"""What the build has. It has none of the vendors' libraries."""

from ._settings import __version__ as __version__

cuda = hip = xpu = None
debug = False
