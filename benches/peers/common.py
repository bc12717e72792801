"""Random inputs and the timing loop, which every peer shares."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Step = Callable[[], object]
Workloads = dict[str, Callable[[], Step]]

RNG = np.random.default_rng(0)
WARM_UP = 3
FEWEST_STEPS = 10
MEASURED_SECONDS = 2.0


def normal(*shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def labels(classes: int, *shape: int) -> NDArray[np.int64]:
    return RNG.integers(0, classes, shape)


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def report(name: str, step: Step) -> None:
    """Prints the median step and the first one, as `cargo bench --bench steps -- --json` does.

    With `PACED` set, it measures once for each line of its input, and rests in between.
    """
    first = seconds(step)
    for _ in sys.stdin if "PACED" in os.environ else ["once"]:
        for _ in range(WARM_UP):
            step()
        times: list[float] = []
        deadline = time.perf_counter() + MEASURED_SECONDS
        while len(times) < FEWEST_STEPS or time.perf_counter() < deadline:
            times.append(seconds(step))
        line = {"workload": name, "step_ms": statistics.median(times) * 1e3, "first_s": first}
        print(json.dumps(line), flush=True)
