"""Times the tutti backend against gloo on CPU tensors, or nccl and symmetric memory on CUDA tensors.

    torchrun --nproc-per-node 2 contrib/torch/benchmark.py --device cpu

A figure is microseconds a call, back to back, with its ratio to Tutti's. Sizes are the bytes of one
rank's input. In a graph, each time includes a kernel that writes the input before the call.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from allreducers import EPS, Allreducer, make_allreducers, plain_add_norm
from timing import WRITER, Call, Run, captured
from torch import Tensor

SIZES = [8 * 8**power for power in range(8)]  # to 16 MiB
CALLS = ["allreduce", "allreduce_norm", "allreduce_async", "allgather", "allgather_list"]
ROW_LENGTH = 4096
CALLS_IN_A_GRAPH = 20


@dataclass
class Case:
    """One library's call on `input`, which has to hold `source` for the result to be `right`."""

    input: Tensor
    call: Callable[[], Tensor]
    source: Tensor
    right: Tensor

    def write(self) -> Tensor:
        return torch.abs(self.source, out=self.input)  # a kernel, where a copy would be none

    def write_and_call(self, repeats: int = 1) -> Tensor:
        for _ in range(repeats):
            self.write()
            result = self.call()
        return result


def takes(way: Allreducer, name: str) -> bool:
    if name.startswith("allreduce") and name != "allreduce_async":
        return name == "allreduce_norm" or way.name != "tutti-unfused"
    return way.name == dist.get_backend(way.group)


def make_case(name: str, count: int, way: Allreducer) -> Case:
    group, length = way.group, math.gcd(count, ROW_LENGTH)
    mine = way.input(count // length, length)
    # Small whole numbers, whose sums are exact in any order.
    places = torch.arange(count, device=mine.device).view_as(mine)
    every = torch.stack([((places + 3 * rank) % 7).to(mine) for rank in range(group.size())])
    source, sums, whole = every[group.rank()].clone(), every.sum(0), torch.zeros_like(every)
    parts, weight = list(whole), torch.linspace(0.5, 1.5, length).to(mine)
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)

    def allreduce_async() -> Tensor:
        dist.all_reduce(mine, group=group, async_op=True).wait()
        return mine

    def allgather(output: Tensor = whole.flatten(0, 1)) -> Tensor:  # noqa: B008
        gather(output, mine, group=group)
        return whole

    def allgather_list() -> Tensor:
        dist.all_gather(parts, mine, group=group)
        return whole

    call, right = {
        "allreduce": (lambda: way.all_reduce(mine), sums),
        "allreduce_norm": (
            lambda: way.reduce_norm(mine, source, weight)[0],
            plain_add_norm(sums, source, weight, EPS)[0],
        ),
        "allreduce_async": (allreduce_async, sums),
        "allgather": (allgather, every),
        "allgather_list": (allgather_list, every),
    }[name]
    return Case(mine, call, source, right)


def time_call(
    run: Run, name: str, count: int, ways: list[Allreducer], graph: bool
) -> dict[str, float]:
    """Checks each library's result, in the form that is timed."""
    calls: dict[str, Call] = {}
    cases = {way.name: make_case(name, count, way) for way in ways if takes(way, name)}
    for library, case in cases.items():
        if graph:
            calls[library], result = captured(partial(case.write_and_call, CALLS_IN_A_GRAPH))
            calls[library]()
        else:
            calls[library], result = case.call, case.write_and_call()
        roundings = 8 * torch.finfo(result.dtype).eps if name == "allreduce_norm" else 0
        if run.largest(not torch.allclose(result, case.right, rtol=roundings, atol=0)):
            raise SystemExit(f"{name} of {case.input.nbytes} B by {library} gave a wrong result")
        case.input.zero_()  # so that repeated sums stay finite
    if not graph:
        return run.measure(calls)
    calls[WRITER], _ = captured(lambda: [cases["tutti"].write() for _ in range(CALLS_IN_A_GRAPH)])
    return {library: each / CALLS_IN_A_GRAPH for library, each in run.measure(calls).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="BYTES")
    parser.add_argument("--graph", action="store_true", help="replay the calls from CUDA graphs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a results file")
    options = parser.parse_args()
    if any(size <= 0 or size % 4 for size in options.sizes):
        parser.error("a size is a positive multiple of 4")
    if options.graph and options.device == "cpu":
        parser.error("--graph needs --device cuda")

    run, dtype = Run(options.device), getattr(torch, options.dtype)
    ways = make_allreducers(run, max(options.sizes) // dtype.itemsize, dtype)
    asked = {"type": options.dtype, "memory": "host" if options.device == "cpu" else "cuda"}
    asked |= {"mode": "graph", "input": "fresh"} if options.graph else {"mode": "eager"}
    for name in options.calls:
        for size in options.sizes:
            times = time_call(run, name, size // dtype.itemsize, ways, options.graph)
            run.report(f"{size} B", times, collective=name, bytes=size, **asked)
    run.finish(options.json)


if __name__ == "__main__":
    main()
