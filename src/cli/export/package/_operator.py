"""Registers an operator with PyTorch.

What users call is a composite. It finds the overload for its tensors, draws any seed, and applies
two private operators, a forward and a backward, which are what `torch.compile` sees. Each
trip through the dispatcher takes ten microseconds, so a call that nothing watches makes none.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._library import Error, Library
from ._overload import DTYPES, Overload

_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_CASTABLE = re.compile(r"=(f32|f16|bf16)\[")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_PLAIN_VALUES = {"f": (float, int), "n": (int,), "i": (int,), "b": (bool,), "s": (str,)}
_PLAIN_KEYS = re.compile(r"DispatchKeySet\(((Autograd|Autocast)?(CPU|CUDA)|ADInplaceOrView|, )*\)")
_KNOWN_KEYS: dict[int, bool] = {}
_MOST_REMEMBERED = 1024
_COMMON = "str overload, Tensor[] inputs, float[] reals, SymInt[] integers, Tensor? seed"


class Slot(NamedTuple):
    name: str
    is_list: bool
    broadcasts: bool
    axes: list[str] | None


class Argument(NamedTuple):
    name: str
    keyword: str
    # Its letter in `optask_argument`.
    kind: str
    default: Any


def define(
    library: Library,
    name: str,
    schema: str,
    *,
    inputs: list[Slot],
    arguments: list[Argument],
    outputs: list[Slot],
    overloads: list[Overload],
) -> Callable[..., Any]:
    function, by_name = schema.partition("(")[0], {it.name: it for it in overloads}

    def private(role: str, rest: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
        own = f"_{function}_{role}"
        library.registry.define(f"{own}({_COMMON}, {rest}) -> Tensor[]")
        library.registry.impl(own, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{library.namespace}::{own}", fake, lib=library.registry)
        return getattr(getattr(torch.ops, library.namespace), own).default

    forward = private(
        "forward",
        "bool keeps",
        lambda it, *rest: by_name[it].forward(*rest),
        lambda it, xs, reals, ints, _, keeps: by_name[it].fake_forward(xs, reals, ints, keeps),
    )
    backward = private(
        "backward",
        "Tensor[] kept, Tensor?[] given, int[] wanted",
        lambda it, *rest: by_name[it].backward(*rest),
        lambda _, xs, *rest: [xs[at].new_empty(xs[at].shape) for at in rest[-1]],
    )
    operator = _Operator(name, inputs, arguments, outputs, overloads, forward, backward)
    library.registry.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    library.registry.impl(function, operator.apply, "CompositeImplicitAutograd")
    registered = getattr(getattr(torch.ops, library.namespace), function).default

    def call(*slots: Any, **keywords: Any) -> Any:
        if _is_unwatched():
            results = operator.apply_plainly(slots, keywords)
            if results is not None:
                return results
        return registered(*slots, **keywords)

    return call


def _is_unwatched() -> bool:
    """Whether no compiler, mode, transform, tracer or profiler wants to see each operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
    )


def _is_plain(tensor: Tensor | None) -> bool:
    """Whether its elements simply lie in memory, with no wrapper around them and no lazy sign."""
    if type(tensor) not in _PLAIN_TYPES:
        return tensor is None
    keys = torch._C._dispatch_keys(tensor)
    bits = keys.raw_repr()
    if bits not in _KNOWN_KEYS:
        _KNOWN_KEYS[bits] = bool(_PLAIN_KEYS.fullmatch(str(keys)))
    return _KNOWN_KEYS[bits]


class _Operator:
    def __init__(
        self,
        name: str,
        inputs: list[Slot],
        arguments: list[Argument],
        outputs: list[Slot],
        overloads: list[Overload],
        forward: Callable[..., list[Tensor]],
        backward: Callable[..., list[Tensor]],
    ) -> None:
        self.name, self.forward, self.backward = name, forward, backward
        self._inputs, self._arguments, self._outputs = inputs, arguments, outputs
        self._overloads = overloads
        self._broadcasts = any(slot.broadcasts for slot in inputs)
        keys = {it.key for it in overloads}
        self._goes_by_shapes = self._broadcasts or len(keys) < len(overloads)
        self._has_list = any(slot.is_list for slot in outputs)
        # The overloads that have served calls on plain tensors, by all that decides between them.
        self._plain: dict[Any, Overload] = {}

    def apply(self, /, *slots: Any, **keywords: Any) -> Any:
        results = self.apply_plainly(slots, keywords) if _is_unwatched() else None
        if results is not None:
            return results
        words, given, reals, integers = self._sorted(slots, keywords)
        overload, tensors = self._choose(slots, keywords)
        is_plain = words is not None and all(map(_is_plain, given))
        if is_plain and given and all(a is b for a, b in zip(given, tensors)):
            if len(self._plain) >= _MOST_REMEMBERED:
                self._plain.clear()
            self._plain[words] = overload
        return self._run(overload, tensors, reals, integers, False)

    def apply_plainly(self, slots: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The results, if a call like this one has been seen to need no dispatcher."""
        words, tensors, reals, integers = self._sorted(slots, keywords)
        overload = self._plain.get(words)
        return overload and self._run(overload, tensors, reals, integers, True)

    def _sorted(
        self, slots: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Any, list[Tensor], list[float], list[int]]:
        """What decides the overload, unless some value is not plain, and the values by kind."""
        words: list[Any] = []
        tensors: list[Tensor] = []
        reals: list[float] = []
        integers: list[int] = []
        is_plain = True
        for at, slot in enumerate(slots):
            for it in slot if type(slot) is list else () if slot is None else (slot,):
                tensors.append(it)
                if type(it) in _PLAIN_TYPES:
                    axes = it.shape if self._goes_by_shapes else it.dim()
                    words += at, it.dtype, axes, it.device, torch._C._dispatch_keys(it).raw_repr()
                else:
                    is_plain = False
        for _, keyword, kind, default in self._arguments:
            value = keywords.get(keyword, default)
            words.append(keyword)
            for it in value if type(value) is list else () if value is None else (value,):
                is_plain = is_plain and type(it) in _PLAIN_VALUES[kind]
                if kind in "fn":
                    (reals if kind == "f" else integers).append(it)
                words.append(None if kind in "fn" else it)
        return tuple(words) if is_plain else None, tensors, reals, integers

    def _run(
        self,
        overload: Overload,
        tensors: list[Tensor],
        reals: list[float],
        integers: list[int],
        is_plain: bool,
    ) -> Any:
        seed = torch.randint(2**62, (), device="cpu") if overload.draws else None
        is_trained = torch.is_grad_enabled() and any([it.requires_grad for it in tensors])
        # A tangent must meet the error of a function that has no `jvp`, and not be dropped.
        if (is_trained or forward_ad._current_level >= 0) and overload.has_backward:
            step = _apply_step if is_plain else _Step.apply
            results = step((self, overload, reals, integers, seed, is_plain), *tensors)
        elif is_plain:
            results = overload.forward(tensors, reals, integers, seed, False)
        else:
            with torch.no_grad():
                results = self.forward(overload.name, tensors, reals, integers, seed, False)
        if self._has_list:
            groups: list[list[Tensor]] = [[] for _ in self._outputs]
            for output, result in zip(overload.outputs, results):
                groups[output.slot].append(result)
            results = [it if slot.is_list else it[0] for slot, it in zip(self._outputs, groups)]
        return results[0] if len(results) == 1 else tuple(results)

    def _choose(
        self, slots: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Overload, list[Tensor]]:
        """The overload for a call, and its tensors as that takes them."""
        named = [
            (f"{slot.name}.{member}" if slot.is_list else slot.name, slot, tensor)
            for slot, given in zip(self._inputs, slots)
            for member, tensor in enumerate(given if slot.is_list else [given])
            if tensor is not None
        ]
        names, tensors = [it[0] for it in named], [it[2] for it in named]
        for name, tensor in zip(names, tensors):
            if tensor.device != tensors[0].device:
                places = f"`{names[0]}` is on {tensors[0].device}, but `{name}` on {tensor.device}"
                raise Error(f"{self.name}: {places}")
        full = _full_shapes([it[1] for it in named], tensors) if self._broadcasts else None
        choices = [tensors] + ([[it.expand(to) for it, to in zip(tensors, full)]] if full else [])
        device = (tensors[0].device if tensors else torch.get_default_device()).type
        may_cast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
        for casts in (False, True)[: 1 + may_cast]:
            for given in choices:
                key = self._key(device, names, given, keywords)
                fitting = [it for it in self._overloads if _serves(it, key, casts, not tensors)]
                # As PyTorch does where it promotes, this takes the widest floats.
                fitting.sort(key=lambda it: -it.key.count("=f32["))
                if len({it.key for it in fitting}) < len(fitting):
                    fitting.sort(key=lambda it: not _has_extents(it, given))
                for overload in fitting:
                    if full and not _broadcasts_as(overload, given, full):
                        continue
                    dtypes = re.findall(r"=(\w+)\[", overload.key)
                    return overload, [
                        it.to(DTYPES[to]) for it, to in zip(given, dtypes)
                    ] if casts else given
        known = "".join(f"\n  {key}" for key in dict.fromkeys(it.key for it in self._overloads))
        key = self._key(device, names, tensors, keywords)
        raise Error(f"{self.name}: it was not exported for\n  {key}\nbut for{known}")

    def _key(
        self, device: str, names: list[str], tensors: list[Tensor], keywords: dict[str, Any]
    ) -> str:
        """As `dispatch.c` writes it."""
        parts = [device]
        for name, it in zip(names, tensors):
            parts.append(f"{name}={_NAMES.get(it.dtype, it.dtype)}[{','.join('_' * it.dim())}]")
        for name, keyword, kind, default in self._arguments:
            value = keywords.get(keyword, default)
            values = value if isinstance(value, list) else [] if value is None else [value]
            texts = ["_" if kind in "fn" else str(it) for it in values]
            if texts:
                parts.append(
                    f"{name}={','.join(texts).lower() if kind == 'b' else ','.join(texts)}"
                )
        return " ".join(parts)


def _serves(overload: Overload, key: str, casts: bool, is_placeless: bool) -> bool:
    own = overload.key
    if casts:
        own, key = _CASTABLE.sub("=[", own), _CASTABLE.sub("=[", key)
    is_anywhere = key.startswith("meta") or is_placeless and not overload.is_for_gpu
    return own == key or is_anywhere and own.partition(" ")[2] == key.partition(" ")[2]


def _has_extents(overload: Overload, tensors: list[Tensor]) -> bool:
    extents = zip([size for it in tensors for size in it.shape], overload.extents)
    return all(only is None or size == only for size, only in extents)


def _full_shapes(slots: list[Slot], tensors: list[Tensor]) -> list[list[int]] | None:
    """The shape to which each tensor broadcasts, unless they do not fit together."""
    pairs = list(zip(slots, tensors))
    rest = max(
        [it.dim() - len(slot.axes) + 1 for slot, it in pairs if slot.axes and ".." in slot.axes]
        + [0]
    )
    sizes: dict[Any, int] = {}
    labels = []
    for slot, tensor in pairs:
        own = [it for axis in slot.axes or [] for it in (range(rest) if axis == ".." else [axis])]
        labels.append(own)
        if slot.axes is not None and tensor.dim() > len(own):
            return None
        for label, size in zip(reversed(own), reversed(tensor.shape)):
            if not (slot.broadcasts and size == 1) and sizes.setdefault(label, size) != size:
                return None
    return [
        [sizes.get(label, 1) for label in own] if slot.broadcasts else list(tensor.shape)
        for (slot, tensor), own in zip(pairs, labels)
    ]


def _broadcasts_as(overload: Overload, tensors: list[Tensor], full: list[list[int]]) -> bool:
    axes = [
        pair for it, to in zip(tensors, full) for pair in zip(it.shape, to[len(to) - it.dim() :])
    ]
    return all(
        size == (1 if letter == "1" else to) for (size, to), letter in zip(axes, overload.broadcast)
    )


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        operator, overload, reals, integers, seed, is_plain = ctx.call = call
        if is_plain:
            results = overload.forward(inputs, reals, integers, seed, overload.saves)
        else:
            results = operator.forward(overload.name, inputs, reals, integers, seed, overload.saves)
        count = len(overload.outputs)
        ctx.save_for_backward(*inputs, *[results[at] for at in overload.read], *results[count:])
        if count > 1:
            ctx.set_materialize_grads(False)
            ctx.mark_non_differentiable(
                *[results[at] for at in range(count) if at not in overload.passing]
            )
        return tuple(results[:count])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        operator, overload, reals, integers, seed, is_plain = ctx.call
        needs, saved = ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, kept = saved[: len(needs)], saved[len(needs) :]
        wanted, seeds = (
            [at for at in overload.trained if needs[at]],
            [given[at] for at in overload.passing],
        )
        gradients: dict[int, Tensor] = {}
        if wanted and any([it is not None for it in seeds]):
            call = (overload.name, inputs, reals, integers, seed, kept, seeds, wanted)
            if torch.is_grad_enabled():
                gradients.update(zip(wanted, _Last.apply((operator, call), *inputs, *seeds)))
            elif is_plain and _is_unwatched() and all(map(_is_plain, seeds)):
                gradients.update(zip(wanted, overload.backward(*call[1:])))
            else:
                gradients.update(zip(wanted, operator.backward(*call)))
        return None, *[gradients.get(at) for at in range(len(needs))]


# `Function.apply` first looks for transforms, which takes microseconds.
_apply_step = super(torch.autograd.Function, _Step).apply


class _Last(torch.autograd.Function):
    """A backward whose own gradient is an error. `once_differentiable` would let some pass as 0."""

    @staticmethod
    def forward(ctx: Any, step: Any, *_: Tensor | None) -> tuple[Tensor, ...]:
        operator, call = step
        ctx.operator = operator.name
        return tuple(operator.backward(*call))

    @staticmethod
    def backward(ctx: Any, *_: Tensor | None) -> None:
        raise Error(f"{ctx.operator}: an exported operator has no second derivative")
