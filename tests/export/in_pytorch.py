"""Checks the packages that `from_python.rs` has exported, against PyTorch's own operators."""

import inspect
import os
import signal
import threading
import unittest
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import _2nd_ops as second
import fused
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.testing import assert_close


def leaves(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    return [(torch.rand(shape, dtype=dtype) + 0.5).requires_grad_() for shape in shapes]


def rms_norm(x: Tensor, gain: Tensor, eps: float = 1e-5) -> Tensor:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * gain


def assert_alike(ours: Callable[..., Tensor], theirs: Callable[..., Tensor], *xs: Tensor) -> None:
    """Twice, since a call that has been seen takes a shorter way."""
    expected = theirs(*xs)
    seed, wanted = torch.randn_like(expected), [it for it in xs if it.requires_grad]
    gradients = torch.autograd.grad(expected, wanted, seed)
    for _ in range(2):
        actual = ours(*xs)
        results = (actual, *torch.autograd.grad(actual, wanted, seed))
        assert_close(results, (expected, *gradients), rtol=1e-4, atol=1e-4)


def on_view(norm: Callable[..., Tensor], view: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, gain: norm(view(x), gain)


class Eager(unittest.TestCase):
    def test_other_sizes_with_no_compiler(self) -> None:
        with mock.patch.dict(os.environ, PATH=""):
            for rows, width in [(64, 32), (1, 1), (0, 5), (3, 0), (301, 32), (7, 1000)]:
                for eps in (1e-5, 0.5, 0.0):
                    xs = leaves((rows, width), (width,))
                    ours = partial(torch.ops.fused.rms_norm, eps=eps)
                    assert_alike(ours, partial(rms_norm, eps=eps), *xs)

    def test_strides_frozen_inputs_and_one_tensor_twice(self) -> None:
        x, gain = leaves((12, 9), (12,))
        views: list[Callable[[Tensor], Tensor]]
        views = [lambda it: it.t(), lambda it: it.t()[1::2], lambda it: it[:, 0].expand(3, 12)]
        for view in views:
            assert_alike(on_view(fused.rms_norm, view), on_view(rms_norm, view), x, gain)
        assert_alike(fused.rms_norm, rms_norm, x.t().detach(), gain)
        assert_alike(fused.rms_norm, rms_norm, x.t(), gain.detach())
        assert_alike(lambda g: fused.thin(g, g, p=0), lambda g: g * g, gain)
        assert_close(
            fused.rms_norm(torch._neg_view(x.t().contiguous()), gain), -rms_norm(x.t(), gain)
        )

    def test_contiguous_tensors_are_not_copied(self) -> None:
        x, gain, seed = leaves((8, 8), (8,), (8, 8))
        with torch.profiler.profile() as profile:
            torch.autograd.grad(fused.rms_norm(x, gain), (x, gain), seed)
        names = {event.name for event in profile.events()}
        self.assertLessEqual({"fused::rms_norm", "fused::_rms_norm_backward"}, names)
        self.assertNotIn("aten::copy_", names)

    def test_optional_slots_several_outputs_and_unused_ones(self) -> None:
        (table, bias), ids = leaves((5, 4), (4,)), torch.tensor([4, 0, 4])
        # The gradient of its logarithm is infinite, and must not meet a gradient of 0.
        table.data[0, 0] = 0
        assert_alike(
            lambda t, b: fused.look_up(t, ids, b, scale=3)[0],
            lambda t, b: 3 * t[ids] + b,
            table,
            bias,
        )
        assert_alike(
            lambda t: sum(fused.look_up(t + 1, ids)[:2]), lambda t: (t + 1 + t.log1p())[ids], table
        )
        counts = fused.look_up(table, ids)[2]
        self.assertEqual((counts.tolist(), counts.requires_grad), ([1, 0, 0, 0, 2], False))
        self.assertEqual(fused.look_up(table, ids[:0], None)[2].tolist(), [0] * 5)

    def test_lists_fixed_arguments_and_a_second_package(self) -> None:
        a, b = leaves((4,), (4,), dtype=torch.float64)
        assert_close(second.partial((a, b), shift=-1)[1][1:], (a + b)[:-1])
        self.assertTrue(
            torch.autograd.gradcheck(lambda *xs: tuple(second.partial(xs, shift=1)), (a, b))
        )
        x, w = torch.arange(9.0), torch.ones(3)
        assert_close(second.filter(x, w, stride=2), second.filter(x, w)[::2])
        assert_close(second.filter(x, w[:2]), x[1:] + x[:-1])
        assert_close(second.max_pool(x[None, None]), x[None, None, 2::2])
        with self.assertRaisesRegex(second.Error, "not exported for\n.*stride=3"):
            second.filter(x, w, stride=3)

    def test_random_numbers_and_broadcasting(self) -> None:
        x, one, many = leaves((1000,), (1,), (1000,))
        torch.manual_seed(1)
        first, then = fused.thin(x, one, p=0.25), fused.thin(x, one, p=0.25)
        torch.manual_seed(1)
        assert_close(fused.thin(x, one, p=0.25), first)
        self.assertTrue(200 < (first == 0).sum() < 300 and not torch.equal(first, then))
        assert_close(torch.autograd.grad(first.sum(), x)[0], (first != 0) * one)
        for mask in (one, many, one[0]):
            assert_alike(lambda *it: fused.thin(*it, p=0), torch.mul, x, mask)

    def test_bf16_and_autocast(self) -> None:
        x, gain = leaves((2, 3, 8), (8,), dtype=torch.bfloat16)
        assert_close(fused.rms_norm(x, gain), rms_norm(x.float(), gain.float()).bfloat16())
        x, w, gain = leaves((5, 8), (8, 8), (8,))
        with torch.autocast("cpu"):
            assert_alike(
                lambda g: fused.rms_norm(x @ w, g), lambda g: rms_norm((x @ w).float(), g), gain
            )
        with self.assertRaisesRegex(fused.Error, r"x=bf16\[_,_\] gain=f32\[_\]"):
            fused.rms_norm(x.bfloat16(), gain)

    def test_errors_name_their_cause(self) -> None:
        (x, gain), table = leaves((2, 4), (3,)), torch.ones(5, 4)
        cases: list[tuple[Callable[[], Any], str]] = [
            (
                lambda: fused.rms_norm(x, gain),
                r"`gain` has shape \[3\], but it must be \[D\] with D = 4",
            ),
            (lambda: fused.rms_norm(x.to("meta"), gain.to("meta")), "`gain` has shape"),
            (lambda: fused.rms_norm(x, gain.to("meta")), "`x` is on cpu, but `gain` on meta"),
            (lambda: fused.look_up(table, torch.tensor([1, -1])), "index -1 is out of range"),
            (lambda: fused.look_up(table, torch.tensor([1]), scale=0), "100% positive"),
            (lambda: fused.look_up(x, torch.tensor([1])), "`table` has .* V was fixed"),
        ]
        for call, words in cases:
            self.assertRaisesRegex(fused.Error, words, call)

    def test_other_derivatives_raise(self) -> None:
        x, gain = leaves((2, 4), (4,))
        (slope,) = torch.autograd.grad(fused.rms_norm(x, gain).sum(), x, create_graph=True)
        self.assertRaisesRegex(fused.Error, "no second derivative", (slope + x).sum().backward)
        with forward_ad.dual_level(), self.assertRaisesRegex(RuntimeError, "jvp"):
            fused.rms_norm(forward_ad.make_dual(x.detach(), x.detach()), gain.detach())

    def test_hints_and_documentation(self) -> None:
        signature = str(inspect.signature(fused.rms_norm, eval_str=True)).replace("torch.", "")
        self.assertEqual(signature, "(x: Tensor, gain: Tensor, *, eps: float = 1e-05) -> Tensor")
        self.assertIn('each was taken. */ """ \\ ??/\n', fused.look_up.__doc__)
        self.assertIn("table: [V, D] One row for each id.", fused.look_up.__doc__)

    def test_threads_and_forks(self) -> None:
        x, gain = torch.randn(2000, 32), torch.randn(32)
        expected, usual, results = fused.rms_norm(x, gain), torch.get_num_threads(), []
        for count in (1, 5, usual):
            torch.set_num_threads(count)
            rms_norm(x, gain)
            before = set(os.listdir("/proc/self/task"))
            self.assertTrue(torch.equal(fused.rms_norm(x, gain), expected))
            self.assertLessEqual(set(os.listdir("/proc/self/task")), before)

        def work() -> None:
            results.extend([fused.rms_norm(x, gain) for _ in range(20)])

        threads = [threading.Thread(target=work) for _ in range(4)]
        for method in ("start", "join"):
            [getattr(thread, method)() for thread in threads]
        self.assertEqual([torch.equal(it, expected) for it in results], [True] * 80)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int((fused.rms_norm(x, gain).numpy() != expected.numpy()).any()))
        self.assertEqual(os.waitpid(child, 0)[1], 0)


class Compiled(unittest.TestCase):
    def test_opcheck(self) -> None:
        ops, ids = torch.ops.fused, torch.tensor([4, 0, 4])
        torch.library.opcheck(ops.rms_norm, tuple(leaves((6, 8), (8,))), {"eps": 0.1})
        torch.library.opcheck(ops.look_up, (*leaves((5, 4)), ids))
        torch.library.opcheck(ops.thin, tuple(leaves((9,), (1,))), {"p": 0.5})
        lists = (leaves((4,), (4,), dtype=torch.float64),)
        torch.library.opcheck(torch.ops._2nd_ops.partial, lists, {"shift": 2})

    def test_one_graph_serves_many_sizes(self) -> None:
        # A graph of nothing but exported operators costs Inductor no C++ compiler.
        def twice(x: Tensor, gain: Tensor) -> Tensor:
            return fused.rms_norm(fused.rms_norm(x, gain), gain.detach(), eps=0.5)

        def expected(x: Tensor, gain: Tensor) -> Tensor:
            return rms_norm(rms_norm(x, gain), gain.detach(), 0.5)

        compiled = torch.compile(twice, fullgraph=True, dynamic=True)
        assert_alike(compiled, expected, *leaves((64, 32), (32,)))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_alike(compiled, expected, *leaves((70, 9), (9,)))

    def test_each_random_call_has_its_own_numbers_in_both_directions(self) -> None:
        def both(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            return fused.thin(x, mask, p=0.5), fused.thin(x, mask, p=0.5)

        x, mask = leaves((500,), (1,))
        first, then = torch.compile(both, fullgraph=True, backend="aot_eager")(x, mask)
        self.assertFalse(torch.equal(first, then))
        assert_close(torch.autograd.grad(then.sum(), x)[0], (then != 0) * mask)


if __name__ == "__main__":
    unittest.main()
