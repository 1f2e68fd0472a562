"""Graphical models: declare one once, then infer, decide, learn, compare and draw.

Names load on first use, so that importing the package is quick and a query never pays for matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
