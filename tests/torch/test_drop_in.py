"""python -m tutti, and unchanged NCCL programs under it."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tutti.__main__ import DROP_IN

pytestmark = pytest.mark.skipif(not DROP_IN.exists(), reason="this build found no nccl.h")

# conda's PyTorch cannot be imported behind the system's libstdc++.
CALLER = """
import ctypes, os, sys, torch
nccl = ctypes.CDLL("libnccl.so.2")
print(hasattr(nccl, "tutti_real_nccl_path"), nccl.ncclGroupEnd(), os.environ["LD_PRELOAD"])
sys.exit(3)
"""


def under_tutti(*command, **variables):
    return subprocess.run(
        [sys.executable, "-m", "tutti", *command],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=280,
        check=False,
    )


def test_the_command_gets_the_drop_in_by_nccls_name_and_keeps_its_preloads_and_status():
    job = under_tutti(sys.executable, "-c", CALLER, LD_PRELOAD="libm.so.6")
    assert (job.returncode, job.stdout) == (3, f"True 5 {DROP_IN} libm.so.6\n"), job.stderr


def test_a_missing_command_is_named():
    job = under_tutti("no-such-program")
    assert job.returncode == 127 and "cannot run no-such-program" in job.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("torch", "ddp fsdp2 tensor_parallel pipeline premul_sum groups graphs"),
        ("torch", "by_ctypes init_all"),
        ("torch", "windows"),
        ("torch", "allocating_graph"),
        ("transformers", "trainer"),
        ("cupy", "cupy"),
        ("jax", "jax_psum"),
    ],
)
def test_programs_run_unchanged(module, names):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    programs = Path(__file__).parents[1] / "nccl/programs.py"
    allocator = "backend:cudaMallocAsync" if names == "allocating_graph" else "backend:native"
    variables = {"TUTTI_STATS": "1", "PYTORCH_CUDA_ALLOC_CONF": allocator}
    job = under_tutti(*launcher, programs, *names.split(), **variables)
    assert job.returncode == 0 and job.stdout.count("passed") == len(names.split()), job.stderr
    assert " cuda/" in job.stderr
