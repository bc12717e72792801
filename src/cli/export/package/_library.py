"""Loads the compiled library, and gives its calls their threads and their scratch."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

# `optask_call`, and the status with which a call asks for more scratch.
CALL = struct.Struct("ii9Q")
NO_ROOM = 4

# Each thread keeps this much scratch between calls, since fresh pages are slow.
_MOST_KEPT = 256 << 20


class Error(RuntimeError, ValueError):
    """An operator has refused a call, or has met an index that is out of range."""


def _openmp() -> int:
    """The way into PyTorch's own threads, which would otherwise spin while ours work."""
    if not torch.backends.openmp.is_available():
        return 0
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return (ctypes.cast(function, ctypes.c_void_p).value or 0) if function else 0


class _Kept(threading.local):
    scratch: Tensor | None = None
    size = 0


class Library:
    """The code of one package, and its namespace in `torch.ops`."""

    def __init__(self, package: str, file: str, version: str, functions: list[str]) -> None:
        code = ctypes.CDLL(str(Path(__file__).resolve().parent / file))
        self._find = getattr(code, f"{package}__entry")
        self._find.restype = ctypes.c_void_p
        self._message = getattr(code, f"{package}_message")
        self._message.restype = ctypes.c_char_p
        self._kept = _Kept()
        self.parallel = _openmp()
        os.register_at_fork(after_in_child=self._use_own_threads)

        # Another package of this name may have come first.
        self.namespace = package
        while any(
            hasattr(getattr(torch.ops, self.namespace), f"_{it}_forward") for it in functions
        ):
            self.namespace += "_"
        self.registry = torch.library.Library(self.namespace, "FRAGMENT")
        # `torch.compile` keeps graphs on disk, which would outlast a change to an operator.
        if hasattr(getattr(torch.compiler, "config", None), "cache_key_tag"):
            torch.compiler.config.cache_key_tag += f" {package}-{version}"

    def _use_own_threads(self) -> None:
        """OpenMP would wait for the threads of the parent."""
        self.parallel = 0

    def entry(self, name: str) -> Callable[..., int]:
        address = self._find(name.encode())
        if not address:
            raise ImportError("this package has been exported again since its library was loaded")
        function = ctypes.CFUNCTYPE(ctypes.c_int)(address)
        function.argtypes = None  # type: ignore[assignment]
        return function

    def failure(self) -> Error:
        return Error(self._message().decode(errors="replace"))

    def scratch(self, size: int) -> Tensor:
        """At least so many bytes of the host, for this thread's next call."""
        kept = self._kept
        if kept.scratch is not None and kept.size >= size:
            return kept.scratch
        scratch = torch.empty(size, dtype=torch.uint8, device="cpu")
        if size <= _MOST_KEPT:
            kept.scratch, kept.size = scratch, size
        return scratch
