"""What benchmark.py and decode.py share: the groups, the timing loop, and the table of results."""

import gc
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import tutti

ROUNDS, ROUND_SECONDS = 5, 0.02
WRITER = "writer"  # the column of the kernel that writes an input, with no call behind it

Call = Callable[[], object]
Result = TypeVar("Result")


class Run:
    """All ranks, as a group of Tutti's and as one of gloo's or nccl's. Its methods are collective."""

    def __init__(self, device: str) -> None:
        self.device, self.ranks_on_a_gpu, self.placement = device, 0, "none (host memory)"
        if device == "cuda":
            self._choose_gpu()
        if not dist.is_initialized():
            dist.init_process_group("tutti")
        self.tutti = dist.new_group(backend="tutti")
        self.peer = dist.new_group(backend="nccl" if device == "cuda" else "gloo")
        self.rank, self.size = self.tutti.rank(), self.tutti.size()
        self.rows: list[dict[str, Any]] = []
        self.say(f"# Tutti {tutti.__version__}, PyTorch {torch.__version__}, {self.size} ranks")
        self.say(f"# GPU: {self.placement}")

    def _choose_gpu(self) -> None:
        gpus = torch.cuda.device_count()
        if gpus == 0:
            raise SystemExit("there is no usable GPU, so only --device cpu can run")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
        self.ranks_on_a_gpu = -(-int(os.environ["LOCAL_WORLD_SIZE"]) // gpus)
        self.placement = torch.cuda.get_device_name()
        if self.ranks_on_a_gpu == 1:
            self.placement += ", one for each rank"
            return
        self.placement += (
            f"; {self.ranks_on_a_gpu} ranks share one GPU, so these are not NVLink figures"
        )
        for name, value in {
            "NCCL_MULTI_RANK_GPU_ENABLE": 1,
            "NCCL_MAX_CTAS": 128 // self.ranks_on_a_gpu,
            "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": 1,
            "TORCH_SYMM_MEM_DISABLE_MULTICAST": 1,
        }.items():
            os.environ.setdefault(name, str(value))

    def say(self, line: str) -> None:
        if self.rank == 0:
            print(line, flush=True)

    def largest(self, value: float) -> float:
        """Of all ranks. It waits for this rank's GPU first."""
        getattr(torch, self.device).synchronize()
        tensor = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.item()

    def _seconds(self, call: Call, repeats: int) -> float:
        self.largest(0)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        getattr(torch, self.device).synchronize()
        return self.largest((time.perf_counter() - start) / repeats)

    def measure(self, calls: dict[str, Call]) -> dict[str, float]:
        """Microseconds each, on the slowest rank: the median of rounds in which they take turns."""
        repeats = {
            name: max(2, int(ROUND_SECONDS / min(self._seconds(call, 2) for _ in range(2))))
            for name, call in calls.items()
        }
        rounds = [
            {name: self._seconds(call, repeats[name]) for name, call in calls.items()}
            for _ in range(ROUNDS)
        ]
        return {name: 1e6 * statistics.median(each[name] for each in rounds) for name in calls}

    def report(self, label: str, times: dict[str, float], **asked: object) -> None:
        """Prints a line of a table, which has a new heading wherever `collective` changes."""
        if not self.rows or self.rows[-1]["asked"]["collective"] != asked["collective"]:
            self.say(f"\n{asked['collective']:<16}" + "".join(f"{name:>18}" for name in times))
        ratios = {name: f"({each / times['tutti']:.2f})" for name, each in times.items()}
        ratios |= {"tutti": "", WRITER: ""}
        self.say(
            f"{label:>16}" + "".join(f"{times[name]:11.1f}{ratios[name]:>7}" for name in times)
        )
        self.rows += [
            {
                "asked": {"library": name, "ranks": self.size, **asked},
                "right": True,  # a wrong result ends the run
                "figures": {"time": {"value": round(each, 2), "unit": "us", "better": "lower"}},
            }
            for name, each in times.items()
        ]

    def finish(self, results_file: Path | None) -> None:
        if results_file and self.rank == 0:
            head = {"format": "tutti-results", "version": 1, "tutti_version": tutti.__version__}
            results = head | {"placement": self.placement, "rows": self.rows}
            results_file.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        gc.collect()  # NCCL waits for the end of each graph that holds its calls
        dist.destroy_process_group()


def captured(work: Callable[[], Result]) -> tuple[Call, Result]:
    """Returns what replays `work` as a CUDA graph, and its result, which each replay writes."""
    work()  # libraries set themselves up in a first call
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = work()
    return graph.replay, result
