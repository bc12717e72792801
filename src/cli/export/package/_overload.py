"""Runs one operator at some types, on real tensors or on fake ones."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._library import CALL, NO_ROOM, Error, Library

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "bool": torch.bool,
}

# `optask_task`
_MEASURE, _FORWARD, _KEEPING, _BACKWARD = range(-1, 3)

_MOST_PLANS = 1024
_CPU = torch.device("cpu")


class Output(NamedTuple):
    slot: int
    dtype: str
    # Its letter in `optask_overload`.
    usage: str
    # Expressions over `e`, which has the extents of all inputs.
    shape: list[str]


@dataclass
class _Plan:
    """What the library has said of the calls at some shapes."""

    extents: bytes
    # For a forward, and for a backward.
    scratch: list[int]
    saved: int
    outputs: list[tuple[list[int], torch.dtype]]


class Overload:
    def __init__(
        self,
        library: Library,
        *,
        key: str,
        entry: str,
        broadcast: str,
        trained: str,
        numbers: str,
        outputs: list[Output],
        saved: str,
        extents: list[int | None],
        is_regular: bool,
        draws: bool,
    ) -> None:
        self.key, self.name, self.broadcast, self.draws = key, entry, broadcast, draws
        self.outputs, self.is_for_gpu = outputs, key.startswith("cuda")
        self.trained = [at for at, letter in enumerate(trained) if letter == "t"]
        self.passing = [at for at, it in enumerate(outputs) if it.usage in "rpRP"]
        self.read = [at for at, it in enumerate(outputs) if it.usage in "rRx"]
        self.saves, self.has_backward = saved != "0", bool(self.trained and self.passing)
        self._library, self._entry, self._saved = library, library.entry(entry), saved
        self.extents, self._is_regular, self._kinds = extents, is_regular, numbers
        self._numbers = struct.Struct(numbers.replace("f", "d").replace("n", "q"))
        count = len(trained) + len(outputs)
        self._addresses = [struct.Struct(f"{count}Q"), struct.Struct(f"{2 * count}Q")]
        self._plans: dict[Any, _Plan] = {}

    def forward(
        self,
        inputs: Sequence[Tensor],
        reals: Sequence[float],
        integers: Sequence[int],
        seed: Tensor | None,
        keeps: bool,
    ) -> list[Tensor]:
        """The outputs and, if it `keeps` them, the residuals as one more."""
        device = self._device(inputs)
        if self.is_for_gpu and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self.forward(inputs, reals, integers, seed, keeps)
        inputs, numbers = self._dense(inputs), self._packed(reals, integers)
        plan = self._plan(inputs, numbers, device)
        results = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in plan.outputs]
        addresses = self._addresses[0].pack(*[it.data_ptr() for it in (*inputs, *results)])
        saved = None
        if keeps:
            saved = torch.empty(plan.saved, dtype=torch.uint8, device=device)
            results.append(saved)
        self._run(_KEEPING if keeps else _FORWARD, plan, device, addresses, numbers, seed, saved, 0)
        return results

    def backward(
        self,
        inputs: Sequence[Tensor],
        reals: Sequence[float],
        integers: Sequence[int],
        seed: Tensor | None,
        kept: Sequence[Tensor],
        given: Sequence[Tensor | None],
        wanted: Sequence[int],
    ) -> list[Tensor]:
        """The gradients of the `wanted` inputs, from those `given` for the outputs that pass one.

        `kept` has the outputs that it reads, and then any residuals.
        """
        device = self._device(inputs)
        if self.is_for_gpu and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self.backward(inputs, reals, integers, seed, kept, given, wanted)
        inputs, kept, numbers = (
            self._dense(inputs),
            self._dense(kept),
            self._packed(reals, integers),
        )
        plan, task = self._plan(inputs, numbers, device), _BACKWARD
        seeds = {at: it for at, it in zip(self.passing, given) if it is not None}
        if len(seeds) == 1 and self.outputs[min(seeds)].usage.isupper():
            task += 1 + min(seeds)
        else:
            for at in self.passing:
                if at not in seeds:
                    shape, dtype = plan.outputs[at]
                    seeds[at] = torch.zeros(shape, dtype=dtype, device=device)
        dense = self._dense(list(seeds.values()))
        gradients = {at: inputs[at].new_empty(inputs[at].shape) for at in self.trained}

        first, count = len(inputs), len(self.outputs)
        addresses = [it.data_ptr() for it in inputs] + [0] * (2 * count + first)
        for at, it in zip(self.read, kept):
            addresses[first + at] = it.data_ptr()
        for at, it in zip(seeds, dense):
            addresses[first + count + at] = it.data_ptr()
        for at, it in gradients.items():
            addresses[first + 2 * count + at] = it.data_ptr()
        unwanted = sum(1 << at for at in gradients if at not in wanted and at < 64)
        packed, saved = self._addresses[1].pack(*addresses), kept[-1] if self.saves else None
        self._run(task, plan, device, packed, numbers, seed, saved, unwanted)
        return [gradients[at] for at in wanted]

    def fake_forward(
        self, inputs: Sequence[Tensor], reals: Sequence[float], integers: Sequence[int], keeps: bool
    ) -> list[Tensor]:
        extents = [extent for it in inputs for extent in it.shape]
        if not self._is_regular:
            # Only the library knows its shapes, so a graph serves one size.
            extents, integers = [int(it) for it in extents], [int(it) for it in integers]
            reals = [float(it) for it in reals]
        types = [(it.shape, DTYPES[it.dtype]) for it in self.outputs]
        is_concrete = all(type(it) in (int, float) for it in (*extents, *reals, *integers))
        if is_concrete and not (self.is_for_gpu and self._is_regular):
            packed = struct.pack(f"{len(extents)}q", *extents)
            plan = self._measure(packed, self._packed(reals, integers), self._device(inputs))
            types = [([str(it) for it in shape], dtype) for shape, dtype in plan.outputs]
        names, device = {"e": extents, "math": math, "torch": torch}, self._device(inputs)
        return [
            torch.empty([eval(it, names) for it in shape], dtype=dtype, device=device)
            for shape, dtype in types + [([self._saved], torch.uint8)] * keeps
        ]

    def _device(self, inputs: Sequence[Tensor]) -> torch.device:
        if inputs:
            return inputs[0].device
        return torch.device("cuda", torch.cuda.current_device()) if self.is_for_gpu else _CPU

    def _dense(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        dense = [it.contiguous() for it in tensors]
        return (
            [it.clone() if it.data_ptr() % 16 else it for it in dense] if self.is_for_gpu else dense
        )

    def _packed(self, reals: Sequence[float], integers: Sequence[int]) -> bytes:
        if not integers:
            return self._numbers.pack(*reals)
        left = {"f": iter(reals), "n": iter(integers)}
        return self._numbers.pack(*[next(left[kind]) for kind in self._kinds])

    def _plan(self, inputs: Sequence[Tensor], numbers: bytes, device: torch.device) -> _Plan:
        shapes = tuple([it.shape for it in inputs])
        plan = self._plans.get(shapes)
        if plan is None:
            flat = [extent for shape in shapes for extent in shape]
            plan = self._measure(struct.pack(f"{len(flat)}q", *flat), numbers, device)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[shapes] = plan
        return plan

    def _measure(self, extents: bytes, numbers: bytes, device: torch.device) -> _Plan:
        found = (ctypes.c_int64 * (3 + sum(len(it.shape) for it in self.outputs)))()
        threads = torch.get_num_threads()
        call = CALL.pack(self.is_for_gpu, device.index or 0, 0, 0, 0, 0, 0, 0, 0, threads, 0)
        if self._entry(call, _MEASURE, None, numbers, extents, found):
            raise self._library.failure()
        left = iter(found[3:])
        outputs = [([next(left) for _ in it.shape], DTYPES[it.dtype]) for it in self.outputs]
        return _Plan(extents, found[:2], found[2], outputs)

    def _run(
        self,
        task: int,
        plan: _Plan,
        device: torch.device,
        addresses: bytes,
        numbers: bytes,
        seed: Tensor | None,
        saved: Tensor | None,
        unwanted: int,
    ) -> None:
        library, size = self._library, plan.scratch[task >= _BACKWARD]
        while True:
            if self.is_for_gpu:
                if seed is not None and torch.cuda.is_current_stream_capturing():
                    raise Error("a CUDA graph would replay the same random numbers each time")
                scratch = torch.empty(size, dtype=torch.uint8, device=device)
                gpu, stream = device.index, torch.cuda.current_stream().cuda_stream
            else:
                scratch, gpu, stream = library.scratch(size), 0, 0
            call = CALL.pack(
                self.is_for_gpu,
                gpu,
                stream,
                scratch.data_ptr(),
                size,
                0 if saved is None else saved.data_ptr(),
                0 if saved is None else saved.numel(),
                0 if seed is None else int(seed) % 2**64,
                unwanted,
                torch.get_num_threads(),
                library.parallel,
            )
            status = self._entry(call, task, addresses, numbers, plan.extents, None)
            if not status:
                return
            failure = library.failure()
            if status != NO_ROOM:
                raise failure
            # The plan was made for fewer threads, or for other arguments.
            needed = self._measure(plan.extents, numbers, device).scratch[task >= _BACKWARD]
            if needed <= size:
                raise failure
            plan.scratch[task >= _BACKWARD] = size = needed
