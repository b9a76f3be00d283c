"""By default a failed CUDA call ends the process, before the host can see what it left."""

import contextlib
import json
import os
import resource
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import meet, run_apart
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

SHORT = timedelta(seconds=2)
KERNELS, HOST = "inf:@direct", "inf:@bounce"


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """For results and records. The ranks stay out of MPS, where one's end can harm other programs."""
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("TUTTI_RECORD_DIR", raising=False)
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limits[1]))
    yield tmp_path
    resource.setrlimit(resource.RLIMIT_CORE, limits)


def lose_patience(group, device):
    group._get_backend(torch.device(device)).set_timeout(SHORT)


def stall(bystanders):
    """Until rank 0 has gone."""
    with contextlib.suppress(dist.DistBackendError):
        dist.recv(torch.zeros(1), 0, bystanders)


def train_and_save(rank, device, wrapper, fault, folder):
    bystanders = dist.new_group()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)).to(device)
    if wrapper == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        fully_shard(model, mesh=DeviceMesh.from_group(dist.group.WORLD, device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        optimizer.zero_grad()
        loss = model(torch.full((2, 64), float(rank), device=device)).square().mean()
        if step == 2:
            loss.item()
            dist.barrier(bystanders)
            lose_patience(dist.group.WORLD, device)
            if rank == 1 and fault == "raises":
                time.sleep(1)
                raise KeyError("the program's own")
            if rank == 1:
                return stall(bystanders)
        loss.backward()
        optimizer.step()
        shards = [getattr(p, "_local_tensor", p).detach().cpu() for p in model.parameters()]
        torch.save(shards, folder / f"step-{step}-rank-{rank}")
    return None


@pytest.mark.parametrize(
    "wrapper, fault, tune",
    [
        ("ddp", "raises", KERNELS),
        ("ddp", "stalls", HOST),
        ("fsdp", "raises", HOST),
        ("fsdp", "stalls", KERNELS),
    ],
)
def test_nothing_of_a_failed_step_is_saved(cuda, folder, monkeypatch, capfd, wrapper, fault, tune):
    monkeypatch.setenv("TUTTI_TL_CUDA_TUNE", tune)
    failures = run_apart(
        train_and_save, 4, "", device=cuda, wrapper=wrapper, fault=fault, folder=folder
    )
    saved = sorted(each.name for each in folder.glob("step-*"))
    assert saved == [f"step-{step}-rank-{rank}" for step in (0, 1) for rank in range(4)], failures
    for rank in 0, 2, 3:
        # One that hears of an abort before it has queued a call gets an exception.
        heard = fault == "raises" and "aborted" in (failures[rank] or "")
        assert failures[rank] == f"rank {rank} died" or heard
    assert fault == "raises" or "waited 2 s for rank 1" in capfd.readouterr().err


def fail_and_look(rank, device, form, folder):
    bystanders, mine = dist.new_group(), torch.ones(1000, device=device)
    dist.all_reduce(mine)
    mine.cpu()
    lose_patience(dist.group.WORLD, device)
    if form == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(mine)
    dist.barrier(bystanders)
    if form == "mismatch":
        dist.all_reduce(mine[rank:])
    elif rank == 1:
        return stall(bystanders)
    elif form == "graph":
        graph.replay()
    else:
        dist.irecv(mine, 1).wait()
    torch.save(mine.cpu(), folder / "result")
    return None


@pytest.mark.parametrize("tune", [KERNELS, HOST])
@pytest.mark.parametrize("form", ["graph", "message", "mismatch"])
def test_the_process_ends_with_the_error_and_a_record(cuda, folder, monkeypatch, capfd, form, tune):
    monkeypatch.setenv("TUTTI_TL_CUDA_TUNE", tune)
    records = folder / f"tutti-records-{os.geteuid()}"
    if form == "message":
        records = folder / "named"
        monkeypatch.setenv("TUTTI_RECORD_DIR", str(records))
    failures = run_apart(fail_and_look, 2, "", device=cuda, form=form, folder=folder)
    assert not (folder / "result").exists()
    if form == "mismatch" and not any("died" in str(each) for each in failures):
        return  # both found it before their calls had returned, and raised it
    assert failures[0] == "rank 0 died" or form == "mismatch"
    words, printed = "999" if form == "mismatch" else "waited 2 s", capfd.readouterr().err
    assert words in printed and f"tutti_info --records {records}\n" in printed
    assert any(words in json.loads(each.read_text())["error"] for each in records.glob("*.json"))


def fail_harmlessly(rank, device):
    def used_group():
        group = dist.new_group()
        dist.all_reduce(mine, group=group)
        mine.cpu()
        meet()
        return group

    mine = torch.zeros(6, device=device)
    groups = idle, on_cpu, aborted, destroyed = [used_group() for _ in range(4)]
    lose_patience(destroyed, device)
    if rank == 0:
        idle.abort()
    meet()
    with pytest.raises(dist.DistBackendError, match="aborted"):
        tutti.check(idle)
    with pytest.raises(dist.DistBackendError, match="aborted"):
        dist.all_reduce(mine, group=idle)
    with pytest.raises(dist.DistBackendError, match="count"):
        dist.all_reduce(torch.zeros(1 + rank), group=on_cpu)
    if rank == 0 and device == "cuda":
        dist.all_reduce(mine, group=aborted)
        aborted.abort()
        mine.cpu()
        dist.all_reduce(mine, group=destroyed)
        with pytest.raises(dist.DistBackendError, match="for rank 1"):
            dist.destroy_process_group(destroyed)
    meet()
    for group in groups:
        dist.distributed_c10d._abort_process_group(group)


def test_the_process_lives_where_no_result_can_pass_for_good(device, folder):
    assert run_apart(fail_harmlessly, 2, "", device=device) == [None, None]


@pytest.mark.parametrize("value, ends", [("", True), ("terminate", True), (" Raise ", False)])
def test_the_switch(monkeypatch, value, ends):
    monkeypatch.setenv("TUTTI_TORCH_ON_ERROR", value)
    assert tutti._ends_process() == ends


def test_a_misspelt_switch_is_refused(monkeypatch):
    monkeypatch.setenv("TUTTI_TORCH_ON_ERROR", "rise")
    with pytest.raises(ValueError, match='TUTTI_TORCH_ON_ERROR: "rise" is neither'):
        dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
