"""Times the tutti backend against gloo on CPU tensors, or nccl on CUDA tensors, in one run.

    torchrun --nproc-per-node 2 contrib/torch/benchmark.py --device cpu

A figure is microseconds a call, back to back, on the slowest rank: the median of several rounds in
which the two backends take turns. Sizes are the bytes of one rank's float32 input.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import tutti

SIZES = [8 * 8**power for power in range(8)]  # to 16 MiB
CALLS = ["allreduce", "allgather", "allgather_list", "allreduce_async"]
ROUNDS, ROUND_SECONDS = 7, 0.03


def make_call(name: str, size: int, device: str, group: dist.ProcessGroup) -> Callable[[], object]:
    """Checks the call's result once."""
    ranks = group.size()
    mine = torch.full((size // 4,), group.rank() + 1.0, device=device)
    whole = torch.zeros(ranks * mine.numel(), device=device)
    parts = list(whole.chunk(ranks))
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    call = {
        "allreduce": lambda: dist.all_reduce(mine, group=group),
        "allreduce_async": lambda: dist.all_reduce(mine, group=group, async_op=True).wait(),
        "allgather": lambda: gather(whole, mine, group=group),
        "allgather_list": lambda: dist.all_gather(parts, mine, group=group),
    }[name]
    call()
    each = torch.arange(1.0, ranks + 1, device=device)
    right = mine == each.sum() if "reduce" in name else whole.view(ranks, -1) == each[:, None]
    if not right.all():
        raise RuntimeError(f"{name} of {size} B by {dist.get_backend(group)} gave a wrong result")
    mine.zero_()  # so that sums stay finite
    return call


def seconds_a_call(call: Callable[[], object], repeats: int, device: str) -> float:
    wait = getattr(torch, device).synchronize
    call()
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    seconds = torch.tensor((time.perf_counter() - start) / repeats)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def measure(calls: list[Callable[[], object]], device: str) -> list[float]:
    repeats = [max(3, int(ROUND_SECONDS / seconds_a_call(call, 5, device))) for call in calls]
    rounds = [
        [seconds_a_call(call, count, device) for call, count in zip(calls, repeats, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [1e6 * statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="BYTES")
    options = parser.parse_args()
    if any(size <= 0 or size % 4 for size in options.sizes):
        parser.error("a size is a positive multiple of 4")
    device, peer = options.device, {"cpu": "gloo", "cuda": "nccl"}[options.device]
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("tutti")
    groups = [dist.new_group(backend=backend) for backend in ("tutti", peer)]

    def say(line: str) -> None:
        if dist.get_rank() == 0:
            print(line, flush=True)

    say(f"Tutti {tutti.__version__}, PyTorch {torch.__version__}, {dist.get_world_size()} ranks")
    for name in options.calls:
        say(f"\n{name:>15} {'tutti':>9} {peer:>9} {'ratio':>7}")
        ratios = []
        for size in options.sizes:
            ours, theirs = measure([make_call(name, size, device, g) for g in groups], device)
            ratios.append(theirs / ours)
            say(f"{size:>13} B {ours:9.1f} {theirs:9.1f} {ratios[-1]:7.2f}")
        say(f"least {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
