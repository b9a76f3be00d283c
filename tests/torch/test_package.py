"""The installed package, as whole programs meet it."""

import importlib
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import tutti

# Rank 0 ends by an exception, with a receive that nothing will match and no destroy_process_group.
PROGRAM = """
import os, sys, torch, torch.distributed as dist, tutti, benchmark
sys.argv[1:] = "--device cpu --calls allreduce allgather --sizes 8".split()
benchmark.main()
dist.init_process_group("tutti")
work = dist.irecv(torch.zeros(1), 1 - dist.get_rank())
dist.barrier()
if dist.get_rank() == 0:
    raise KeyError("the program's own")
try:
    work.wait()
except dist.DistBackendError as error:
    print(error, flush=True)
"""


def test_the_library_inside_has_the_packages_version():
    assert tutti.__version__ == metadata.version("tutti")
    assert (
        f"{Path(tutti.__file__).resolve().parent}/libtutti" in Path("/proc/self/maps").read_text()
    )


def test_another_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(tutti._built, "TORCH_VERSION", "2.0.0")
    monkeypatch.delitem(sys.modules, "tutti")
    with pytest.raises(ImportError, match="compiled for PyTorch 2.0.0"):
        importlib.import_module("tutti")


def test_under_torchrun_the_benchmark_runs_and_an_exception_ends_the_job():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job = subprocess.run(
        [*torchrun, *loopback, "--no-python", sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2] / "contrib/torch",
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert job.stdout.count("geometric mean") == 2, job.stderr
    assert "KeyError" in job.stderr
    assert "rank 0" in job.stdout.splitlines()[-1], job.stderr
    assert "SIGABRT" not in job.stderr and "SIGSEGV" not in job.stderr
