"""Processes that run a function together, as the ranks of a default group."""

import ctypes
import faulthandler
import itertools
import multiprocessing
import os
import tempfile
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

# "nccl" is for upstream.py under the libnccl drop-in.
BACKEND = os.environ.get("TUTTI_TEST_BACKEND", "tutti")
if BACKEND == "tutti":
    import tutti  # noqa: F401

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that asking for GPUs does not start CUDA
GPUS = torch.cuda.device_count()
SIZE = 4
# Whether the ranks' kernels run at the same time, as registered memory and Tutti's kernels need.
CAN_SPIN = GPUS >= SIZE or "CUDA_MPS_PIPE_DIRECTORY" in os.environ
TIMEOUT = timedelta(seconds=float(os.environ.get("TUTTI_TEST_TIMEOUT", "60")))

_place = {}
_starts = itertools.count()


def start_method():
    """A fork spares each rank the import of PyTorch, but CUDA does not survive one."""
    count, not_initialized = ctypes.byref(ctypes.c_int()), 3
    has_cuda = GPUS and ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(count) != not_initialized
    return "spawn" if has_cuda else "fork"


def start_group(backend=BACKEND, prefix=None, **options):
    """Replaces the default group. Unless there is a `prefix`, its part of the store is new."""
    if dist.is_initialized():
        dist.destroy_process_group()
    store = dist.PrefixStore(prefix or str(next(_starts)), _place["store"])
    dist.init_process_group(backend, **_place | {"store": store, "timeout": TIMEOUT} | options)


def _abandon_groups():
    """Ends the peers' waits, and this rank's kernels."""
    if dist.is_initialized():
        for group in dist.distributed_c10d._world.pg_map:
            group.abort()
        dist.destroy_process_group()


def _serve(pipe, path, rank, size, on_error):
    os.environ["TUTTI_TORCH_ON_ERROR"] = on_error
    dist.distributed_c10d.default_pg_timeout = TIMEOUT
    torch.set_num_threads(1)
    if GPUS:
        torch.cuda.set_device(rank % GPUS)
    _place.update(store=dist.FileStore(path, -1), rank=rank, world_size=size)
    while job := pipe.recv():
        faulthandler.dump_traceback_later(1.5 * TIMEOUT.total_seconds(), file=2)
        try:
            if not dist.is_initialized():
                start_group()
            job[0](**job[1] | {"rank": rank})
            pipe.send(None)
        except BaseException:  # noqa: BLE001, as pytest's own failures are no Exception
            failure = traceback.format_exc()
            _abandon_groups()
            pipe.send(f"rank {rank}: {failure}")
        faulthandler.cancel_dump_traceback_later()
    if dist.is_initialized():
        dist.destroy_process_group()


class Ranks:
    """Unless `on_error` is blank they outlive a failed CUDA call, as MPS needs them to."""

    def __init__(self, size=SIZE, on_error="raise"):
        self.folder = tempfile.TemporaryDirectory()
        self.pipes, self.processes = [], []
        context = multiprocessing.get_context(start_method())
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = theirs, f"{self.folder.name}/store", rank, size, on_error
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def run(self, function, **arguments):
        """Gives each rank's failure, or None."""
        for pipe in self.pipes:
            pipe.send((function, arguments))
        end = time.monotonic() + 5 * TIMEOUT.total_seconds()
        return [self._answer(rank, end) for rank in range(len(self.pipes))]

    def _answer(self, rank, end):
        if not self.pipes[rank].poll(max(0, end - time.monotonic())):
            return f"rank {rank} hangs"
        try:
            return self.pipes[rank].recv()
        except EOFError:
            return f"rank {rank} died"

    def close(self):
        for pipe in self.pipes:
            try:
                pipe.send(None)
            except OSError:
                pass
        end = time.monotonic() + 2 * TIMEOUT.total_seconds()
        for process in self.processes:
            process.join(max(0, end - time.monotonic()))
            process.kill()
        self.folder.cleanup()


def run_apart(function, size, on_error="raise", **arguments):
    """Runs `function` on processes of its own. Gives each one's failure, or None."""
    ranks = Ranks(size, on_error)
    try:
        return ranks.run(function, **arguments)
    finally:
        ranks.close()


def meet():
    """A barrier that waits for no GPU."""
    dist.all_reduce(torch.zeros(1))


def sample(rank, device, shape=(6,), dtype=torch.float32):
    """Differs by rank and position, and is small enough that sums are exact."""
    values = torch.arange(torch.Size(shape).numel(), device=device) % 7 + 3 * rank + 1
    return values.view(shape).to(dtype)


def samples(device, shape=(6,), dtype=torch.float32):
    return [sample(rank, device, shape, dtype) for rank in range(SIZE)]


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
