"""Nodes with random attributes and shapes, and what ONNX Runtime gives for them."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cases import run, write_call, write_model
from onnx import helper

rng, numbers = random.Random(0), np.random.default_rng(0)
pick: Callable[[list[Any]], Any] = rng.choice
whole = rng.randint

# An operator, its opset, its inputs, its count of outputs and its attributes.
Node = tuple[str, int, list[Any], int, dict[str, Any]]


def floats(*shape: int) -> Any:
    return np.array(numbers.standard_normal(shape), np.float32)


def ints(low: int, high: int, *shape: int, dtype: Any = np.int64) -> Any:
    return np.array(numbers.integers(low, high, shape, endpoint=True), dtype)


def each(count: int, low: int, high: int) -> list[int]:
    return [whole(low, high) for _ in range(count)]


def maybe(value: Any) -> Any:
    return pick([value, None])


def window(dilates: bool) -> tuple[list[int], dict[str, Any]]:
    axes = pick([1, 1, 2, 2, 3])
    size, dilations = each(axes, 1, 3), each(axes, 1, 2 if dilates else 1)
    settings: dict[str, Any] = dict(kernel_shape=size, strides=each(axes, 1, 3))
    if whole(0, 2):
        settings |= dict(pads=[whole(0, extent - 1) for extent in size * 2], dilations=dilations)
    else:
        # ONNX Runtime pads a window that is shorter than its stride by a negative amount.
        settings["strides"] = [whole(1, extent) for extent in size]
        settings["auto_pad"] = pick(["SAME_UPPER", "SAME_LOWER", "VALID"])
    return each(axes, 5, 7), settings


def convolution() -> Node:
    (image, settings), groups = window(True), whole(1, 2)
    x, size = floats(whole(1, 2), 2 * groups, *image), settings["kernel_shape"]
    settings["group"] = groups
    if whole(0, 1):
        return "Conv", 11, [x, floats(groups, 2, *size), maybe(floats(groups))], 1, settings
    if "pads" in settings:
        settings["output_padding"] = [whole(0, stride - 1) for stride in settings["strides"]]
    inputs = [x, floats(2 * groups, 1, *size), maybe(floats(groups))]
    return "ConvTranspose", 11, inputs, 1, settings


def pool() -> Node:
    name, counts_pad = pick(["MaxPool", "MaxPool", "AveragePool", "LpPool"]), whole(0, 1)
    image, settings = window(name != "AveragePool" or not counts_pad)
    x, outputs = floats(1, 2, *image), 1
    settings["ceil_mode"] = whole(0, 1) if "pads" in settings else 0
    if name == "MaxPool":
        x, outputs = x.round(), whole(1, 2)
        settings["storage_order"] = whole(0, 1)
    settings |= {"AveragePool": {"count_include_pad": counts_pad}, "LpPool": {"p": 3}}.get(name, {})
    return name, 19, [x], outputs, settings


def resize() -> Node:
    mode, x = pick(["nearest", "nearest", "linear", "cubic"]), floats(1, 2, *each(2, 2, 10))
    mappings = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    settings = dict(
        mode=mode,
        coordinate_transformation_mode=pick(mappings.split()),
        nearest_mode=pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    )
    if mode == "cubic":
        settings |= dict[str, Any](cubic_coeff_a=pick([-0.5, -0.75]), exclude_outside=whole(0, 1))
    if whole(0, 1):
        scales = [pick([0.5, 0.7, 1.5, 2, 2, 3, 2.3]) for _ in range(2)]
        return "Resize", 19, [x, None, np.array([1, 1, *scales], np.float32)], 1, settings
    return "Resize", 19, [x, None, None, np.array([1, 2, *each(2, 1, 14)])], 1, settings


def grid_sample() -> Node:
    mode = pick(["linear", "nearest", "cubic"])
    axes = 2 if mode == "cubic" else whole(2, 3)
    inputs = [floats(2, 2, *each(axes, 2, 5)), floats(2, *each(axes, 2, 3), axes) * 1.5]
    border = pick(["zeros", "border", "reflection"])
    settings = dict(mode=mode, padding_mode=border, align_corners=whole(0, 1))
    return "GridSample", 20, inputs, 1, settings


def movement() -> Node:
    x, axes = floats(*each(3, 3, 6)), rng.sample([0, -2, 2], whole(1, 3))
    if whole(0, 1):
        bounds = [*range(-7, 8), 2**62, -(2**63)]
        starts, ends = ([pick(bounds) for _ in axes] for _ in range(2))
        steps = [pick([1, 1, 2, 3, -1, -2, 2**40]) for _ in axes]
        return "Slice", 13, [x, *map(np.array, [starts, ends, axes, steps])], 1, {}
    mode = pick(["constant", "reflect", "edge", "wrap"])
    low, high = {"constant": (-1, 3), "reflect": (0, 2), "edge": (-1, 7), "wrap": (0, 3)}[mode]
    inputs = [x, ints(low, high, 2 * len(axes)), maybe(floats()), np.array(axes)]
    return "Pad", 19, inputs, 1, dict(mode=mode)


def indexing() -> Node:
    shape, axis = each(3, 2, 4), whole(-3, 2)
    x = pick([floats(*shape), ints(-9, 9, *shape, dtype=np.int32)])
    ids = ints(-shape[axis], shape[axis] - 1, *[whole(1, extent) for extent in shape])
    how = dict[str, Any](reduction=pick(["add", "mul", "max", "min"]))
    tuples = np.stack([ints(-extent, extent - 1, 2, 3) for extent in shape[: whole(1, 3)]], -1)
    rows = ints(-3, 3, 2, 3, *shape[tuples.shape[-1] :], dtype=x.dtype)
    updates = ints(-3, 3, *ids.shape, dtype=x.dtype)
    return pick(
        [
            ("Gather", 13, [x, ids[0]], 1, dict(axis=axis)),
            ("GatherElements", 13, [x, ids], 1, dict(axis=axis)),
            ("GatherND", 13, [x, tuples], 1, {}),
            ("ScatterElements", 18, [x, ids, updates], 1, how | dict(axis=axis)),
            ("ScatterND", 18, [x, tuples, rows], 1, how),
        ]
    )


def recurrent() -> Node:
    name, gates, states = pick([("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
    direction, length, width = pick(["forward", "reverse", "bidirectional"]), whole(1, 5), 3
    count, rows = 1 + (direction == "bidirectional"), gates * width
    inputs = [floats(length, 2, 2), floats(count, rows, 2), floats(count, rows, width) / 2]
    inputs += [maybe(floats(count, 2 * rows)), maybe(ints(1, length, 2, dtype=np.int32))]
    inputs += [maybe(floats(count, 2, width)) for _ in range(states)]
    settings = dict[str, Any](direction=direction, hidden_size=width, clip=maybe(0.8))
    if name == "LSTM":
        inputs.append(maybe(floats(count, 3 * width)))
        settings["input_forget"] = whole(0, 1)
    if name == "GRU":
        settings["linear_before_reset"] = whole(0, 1)
    if whole(0, 1):
        names = [
            pick(["Relu", "Tanh", "Softsign", "Sigmoid"]) for _ in range(min(gates, 2) + states - 1)
        ]
        settings["activations"] = names * count
    return name, 14, inputs, 1 + states, settings


def attention() -> Node:
    groups, queries, keys, past = whole(1, 2), whole(1, 4), whole(2, 4), pick([0, 3])
    # ONNX Runtime lets a lone query behind a cache see all new keys, against the specification.
    heads, total, queries = groups * whole(1, 2), past + keys, queries + (past > 0)
    inputs = [floats(2, heads, queries, 4), floats(2, groups, keys, 4), floats(2, groups, keys, 3)]
    seen = floats(2, 1, queries, total) > -0.5
    seen[..., 0] = True
    inputs.append(pick([None, seen, floats(queries, total)]))
    inputs += [floats(2, groups, past, width) for width in (4, 3) if past]
    settings = dict(is_causal=whole(0, 1), scale=maybe(0.3), softcap=maybe(1.5))
    return "Attention", 23, inputs, 3 if past else 1, settings


def quantised() -> Node:
    def small(dtype: Any, *shape: int) -> Any:
        return ints(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)

    def scale(*shape: int) -> Any:
        return np.array(np.abs(floats(*shape)) / 50 + 0.01, np.float32)

    kind, (image, settings) = pick([np.uint8, np.int8]), window(False)
    shared, how = pick(
        [((), {}), ((5,), dict(axis=-1)), ((3, 3), dict(axis=1, block_size=2))],
    )
    x, w = small(np.uint8, 1, 2, *image), small(np.uint8, 3, 2, *settings["kernel_shape"])
    zeros = [small(np.uint8), small(np.uint8)]
    return pick(
        [
            ("QuantizeLinear", 21, [floats(3, 5), scale(*shared), small(kind, *shared)], 1, how),
            (
                "DequantizeLinear",
                21,
                [small(kind, 3, 5), scale(*shared), small(kind, *shared)],
                1,
                how,
            ),
            ("DynamicQuantizeLinear", 11, [floats(4, 5) + whole(-3, 3)], 3, {}),
            ("MatMulInteger", 11, [small(np.uint8, 2, 3, 9), small(np.uint8, 9, 4), *zeros], 1, {}),
            ("ConvInteger", 11, [x, w, *zeros], 1, settings),
        ]
    )


def integers() -> Node:
    kind = pick([np.int32, np.int64])
    top = np.iinfo(kind).max
    a, b = ints(-top, top, 2, 5, dtype=kind), ints(1, 99, 5, dtype=kind) * pick([1, -1])
    name = pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Less"])
    return pick(
        [
            (name, 14, [a, b], 1, {}),
            (name, 14, [a, b], 1, {}),
            ("Mod", 14, [a % 2**30 - 2**29, b], 1, dict(fmod=1)),
            ("Cast", 14, [a], 1, dict(to=pick([1, 2, 3, 6, 9]))),
            ("CumSum", 14, [a // 9, np.array(1)], 1, dict(exclusive=whole(0, 1), reverse=1)),
            ("ReduceMean", 13, [a % 99 - 50], 1, dict(axes=[1])),
            ("TopK", 13, [a % 3, np.array([3])], 2, dict(largest=whole(0, 1))),
            ("Pow", 15, [a % 9 - 4, b % 9], 1, {}),
        ]
    )


def older() -> Node:
    x, axis = floats(2, 1, 3, 4), whole(-3, 3)
    return pick(
        [
            (pick(["Softmax", "LogSoftmax", "Hardmax"]), 11, [x], 1, dict(axis=axis)),
            (pick(["ReduceSum", "ReduceL2", "ReduceLogSumExp"]), 11, [x], 1, dict(axes=[axis])),
            ("Squeeze", 11, [x], 1, dict(axes=maybe([-3]))),
            ("Unsqueeze", 11, [x], 1, dict(axes=[-1, abs(axis)])),
            ("Split", 11, [x], 2, dict(axis=-1, split=maybe([1, 3]))),
            ("Resize", 11, [x, floats(0), floats(0), np.array([2, 1, 5, 3])], 1, {}),
            ("BatchNormalization", 11, [x, *np.abs(floats(4, 1))], 1, {}),
        ]
    )


FAMILIES: list[Callable[[], Node]] = [
    *(convolution, pool, resize, grid_sample, movement, indexing),
    *(recurrent, attention, quantised, integers, older),
]


def write(folder: Path, case: str, node: Node) -> None:
    name, opset, inputs, outputs, settings = node
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{at}") for at in range(outputs)]
    only = helper.make_node(name, names, [result.name for result in results], **settings)
    graph = helper.make_graph([only], case, ports, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    write_model(folder, f"{case}_{name}", model)
    write_call(folder, f"{case}_{name}", 0, 1e-4, 2e-5, given=given, expected=run(model, given))


if __name__ == "__main__":
    for family in FAMILIES:
        for number in range(int(sys.argv[2])):
            write(Path(sys.argv[1]), f"{family.__name__}{number}", family())
