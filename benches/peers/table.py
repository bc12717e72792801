"""Runs optask and its peers in turn on each workload, and prints the table of ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from chart import draw

HERE = Path(__file__).parent
WORKLOADS = "tiny mlp cnn gpt lstm rmsnorm swiglu xent attention matmul".split()
# Only PyTorch has these.
USER_WORKLOADS = "user-bias user-cap user-window user-norm user-depthwise".split()
PEERS = {
    "eager": [sys.executable, str(HERE / "with_torch.py"), "eager"],
    "compile": [sys.executable, str(HERE / "with_torch.py"), "compile"],
    "jax": [sys.executable, str(HERE / "with_jax.py")],
}
# With these glibc keeps freed memory, which makes the peers several times faster on large tensors.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
AVX2_ONLY = {
    "OPTASK_VECTOR": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass
class Timing:
    step_ms: float
    first_s: float


def build_benchmark() -> str:
    """The path of the `steps` executable."""
    command = ["cargo", "bench", "--bench", "steps", "--no-run", "--message-format", "json"]
    output = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, check=True).stdout
    artifacts = [json.loads(line) for line in output.splitlines()]
    return next(
        str(artifact["executable"])
        for artifact in artifacts
        if artifact.get("executable") and artifact["target"]["name"] == "steps"
    )


def parse(line: str) -> Timing:
    fields = json.loads(line)
    return Timing(fields["step_ms"], fields["first_s"])


def own_rounds(command: list[str]) -> Generator[Timing, None, None]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OPTASK_CACHE_DIR": cache, "OPTASK_DEVICE": "cpu"}
        while True:
            yield parse(subprocess.check_output(command, env=environment, text=True))


def peer_rounds(command: list[str]) -> Generator[Timing, None, None]:
    """A peer takes seconds to start, so one process serves all rounds, and sleeps between them."""
    environment, pipe = os.environ | KEEP_MEMORY | {"PACED": "1"}, subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as peer:
        assert peer.stdin and peer.stdout
        while True:
            print(file=peer.stdin, flush=True)
            line = peer.stdout.readline()
            if not line:
                raise subprocess.CalledProcessError(peer.wait(), command)
            yield parse(line)


def compare(workload: str, commands: dict[str, list[str]], rounds: int) -> dict[str, Timing]:
    """Each side's median over the rounds, and its first step when nothing of it is cached."""
    sides = {
        side: (own_rounds if side == "optask" else peer_rounds)([*command, workload])
        for side, command in commands.items()
    }
    timings: dict[str, list[Timing]] = {side: [] for side in commands}
    for _ in range(rounds):
        for side, measurements in sides.items():
            timings[side].append(next(measurements))
    for measurements in sides.values():
        measurements.close()
    return {
        side: Timing(statistics.median(run.step_ms for run in runs), runs[0].first_s)
        for side, runs in timings.items()
    }


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: the ten")
    parser.add_argument("--users", action="store_true", help="run the user-* workloads instead")
    parser.add_argument("--peer", action="append", choices=PEERS, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--avx2", action="store_true", help="limit every side to AVX2")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios as SVG")
    options = parser.parse_args()
    known = USER_WORKLOADS if options.users else WORKLOADS
    for workload in options.workloads:
        if workload not in known:
            parser.error(f"no workload is called {workload}; there are {', '.join(known)}")

    os.environ.update(AVX2_ONLY if options.avx2 else {})
    peers = {name: PEERS[name] for name in options.peer or PEERS}
    if options.users:
        peers.pop("jax", None)
    commands = {"optask": [build_benchmark(), "--json"]} | peers
    row("Workload", *commands, "Best peer / optask", f"First step in s: {', '.join(commands)}")
    row("---", *["---:"] * (len(commands) + 2))
    ratios = {}
    for workload in options.workloads or known:
        timings = compare(workload, commands, options.rounds)
        ratios[workload] = min(timings[peer].step_ms for peer in peers) / timings["optask"].step_ms
        steps = [f"{timing.step_ms:#.3g}".rstrip(".") for timing in timings.values()]
        firsts = ", ".join(f"{timing.first_s:.1f}" for timing in timings.values())
        row(f"`{workload}`", *steps, f"{ratios[workload]:.2f}×", firsts)
    if options.chart:
        options.chart.write_text(draw(ratios), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as peers_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = peers_cache
        main()
