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
import signal, sys, torch, torch.distributed as dist, tutti, benchmark
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # or torchrun may end rank 1 before it has printed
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

# Rank 1 dies while rank 0 is making a group, and after the restart it is the first to make it.
RESTARTED = """
import datetime, os, time, torch, torch.distributed as dist, tutti
timeout = datetime.timedelta(seconds=30)
dist.init_process_group("tutti", timeout=timeout)
attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), dist.get_rank()
time.sleep(0.5 * (rank != attempt))
if (attempt, rank) == (0, 1):
    os._exit(1)
total = torch.ones(1)
dist.all_reduce(total, group=dist.new_group(timeout=timeout))
os.write(1, f"attempt {attempt}: {total.item()}\\n".encode())
dist.destroy_process_group()
"""


def torchrun(program, *options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *options]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run(
        [*launcher, *loopback, "--no-python", sys.executable, "-c", program],
        cwd=Path(__file__).parents[2] / "contrib/torch",
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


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
    job = torchrun(PROGRAM)
    rows = [line for line in job.stdout.splitlines() if line.endswith(")")]
    assert len([row for row in rows if row.split()[0] == "8"]) == 2, job.stdout + job.stderr
    assert "KeyError" in job.stderr
    assert "rank 0" in job.stdout.splitlines()[-1], job.stderr
    assert "SIGABRT" not in job.stderr and "SIGSEGV" not in job.stderr


def test_a_job_that_torchrun_restarts_forms_again():
    job = torchrun(RESTARTED, "--max-restarts=2")
    assert job.stdout.splitlines() == ["attempt 1: 2.0"] * 2, job.stderr


def test_the_manuals_example_prints_its_sum():
    job = torchrun((Path(__file__).parents[2] / "examples/torch_allreduce.py").read_text())
    assert (job.returncode, job.stdout) == (0, "[3.0, 3.0, 3.0, 3.0]\n"), job.stderr
