"""usage: python tests/torch/upstream.py gloo|mpi|nccl [REGEX]

Runs the c10d tests that come with PyTorch on four ranks of a tutti group. They pick themselves by
the backend's name, so the argument says whose tests to take. Ranks may share a GPU. They need expecttest.
With TUTTI_TEST_BACKEND=nccl the group is PyTorch's own, for a run under the libnccl drop-in.
"""

import collections
import os
import re
import sys
import tempfile
import unittest

os.environ.update(BACKEND=sys.argv[1], WORLD_SIZE="4", GLOO_SOCKET_IFNAME="lo")

import torch.distributed as dist
from ranks import GPUS, Ranks
from torch.testing._internal import common_distributed as common
from torch.testing._internal.common_utils import TestCase

ON_CPU = (
    "(all_|barrier|batch_isend|broadcast|coalescing|destroy|gather|get_future|get_rank|irecv|isend"
    "|nccl_backend_bool|new_subgroups|reduce|scatter|send_recv|sparse|DistributedDataParallelCPU)"
)
ON_GPU = (
    "((all_|barrier|broadcast|gather|reduce|scatter).*cuda|batch_isend.*nccl"
    "|coalescing|send_recv_nccl|nccl_backend_bool|get_future)"
)

if GPUS:
    common.skip_if_no_gpu = lambda test: test
    common.skip_if_lt_x_gpu = lambda *_, **__: lambda test: test
    common.init_multigpu_helper = lambda size, _: {rank: [rank % GPUS] for rank in range(size)}

from torch.testing._internal.distributed import distributed_test

# Their checks of the profiler's events are made only for these.
distributed_test.PROFILING_SUPPORTED_BACKENDS.append("tutti")
distributed_test.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("tutti")


class Tests(TestCase, distributed_test.DistributedTest._DistTestBase):
    world_size = 4


def run(rank, name, folder):
    os.environ["TEMP_DIR"] = folder
    distributed_test.Barrier.barrier_id = 0
    tests = Tests(name)
    tests.rank = rank
    try:
        getattr(tests, name)()
    except (SystemExit, unittest.SkipTest):
        dist.destroy_process_group()
        raise
    tests._barrier()
    dist.destroy_process_group()


def verdict_of(name, ranks):
    if getattr(getattr(Tests, name), "__unittest_skip__", False):
        return "skipped", ""
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/barrier")
        os.mkdir(f"{folder}/test_dir")
        failures = list(filter(None, ranks.run(run, name=name, folder=folder)))
    if any("SystemExit" in each or "SkipTest" in each for each in failures):
        return "skipped", ""
    causes = sorted(failures, key=lambda each: "abort" in each or "barrier timeout" in each)
    return (
        ("failed", causes[0].partition("\nTo execute")[0].strip()[-300:])
        if causes
        else ("passed", "")
    )


if __name__ == "__main__":
    pattern = (
        sys.argv[2] if sys.argv[2:] else "^test_" + (ON_GPU if sys.argv[1] == "nccl" else ON_CPU)
    )
    ranks, counts = Ranks(), collections.Counter()
    for name in unittest.defaultTestLoader.getTestCaseNames(Tests):
        if re.search(pattern, name):
            verdict, cause = verdict_of(name, ranks)
            counts[verdict] += 1
            print(verdict, name, cause, flush=True)
    ranks.close()
    print(dict(counts))
