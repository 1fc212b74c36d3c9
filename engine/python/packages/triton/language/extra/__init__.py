import sys

from . import libdevice

# Kernels import it from under their vendor's name too.
cuda = hip = sys.modules[__name__]
for _vendor in ("cuda", "hip"):
    sys.modules |= {f"{__name__}.{_vendor}": cuda, f"{__name__}.{_vendor}.libdevice": libdevice}
