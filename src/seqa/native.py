"""When native libraries may load, and when their objects may be freed."""

import contextlib
import ctypes
import functools
import gc
import importlib
import sys
from collections.abc import Iterator


@functools.cache
def load_triton() -> None:
    """Triton and Mesa each bring an LLVM, and Triton crashes on Mesa's.

    PyTorch imports Triton with its first optimiser, even on a CPU. So load it before Mesa; or, if
    the program has rendered already, bound to its own symbols first.
    """
    if sys.platform != "linux":
        return
    from os import RTLD_DEEPBIND

    flags = sys.getdlopenflags()
    if hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        sys.setdlopenflags(flags | RTLD_DEEPBIND)
    try:
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")
    finally:
        sys.setdlopenflags(flags)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
