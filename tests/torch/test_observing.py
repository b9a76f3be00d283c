"""What PyTorch's profiler, flight recorder and timers see of the calls."""

import json
import pickle
import re
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import CAN_SPIN, SIZE, meet, run_apart, sample, start_group
from torch.profiler import ProfilerActivity, profile


def make_each_call(rank, device, group=None):
    x, whole = sample(rank, device), torch.zeros(SIZE * 6, device=device)
    parts, uneven = list(whole.chunk(SIZE)), list(whole[:10].split([1, 2, 3, 4]))
    dist.all_reduce(x, group=group)
    dist.broadcast(x, 1, group, async_op=True).wait()
    dist.reduce(x, 2, group=group)
    dist.all_gather_into_tensor(whole, x, group)
    dist.all_gather(parts, x, group)
    dist.all_gather(uneven, x[: rank + 1], group)
    dist.reduce_scatter_tensor(x, whole, group=group)
    dist.reduce_scatter(x, parts, group=group)
    dist.gather(x, parts if rank == 0 else None, 0, group)
    dist.scatter(x, parts if rank == 0 else None, 0, group)
    dist.all_to_all_single(whole, whole + 1, [6] * SIZE, [6] * SIZE, group)
    tutti.all_reduce_to_float32(x.half(), group)
    dist.barrier(group)


def exchange(rank, device):
    x = sample(rank, device)
    messages = [dist.P2POp(dist.isend, x, rank ^ 1), dist.P2POp(dist.irecv, x + 1, rank ^ 1)]
    for work in dist.batch_isend_irecv(messages):
        work.wait()


def test_the_profiler_has_each_calls_name_and_sizes(rank, device, tmp_path):
    group = dist.new_group(group_desc="watched")
    make_each_call(rank, device, group)
    exchange(rank, device)
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (device == "cuda")
    with profile(activities=activities, record_shapes=True) as profiler:
        make_each_call(rank, device, group)
        exchange(rank, device)
        getattr(torch, device).synchronize()
    profiler.export_chrome_trace(str(tmp_path / f"{rank}.json"))
    events = json.loads((tmp_path / f"{rank}.json").read_text())["traceEvents"]
    events = sorted((e for e in events if e.get("ph") == "X"), key=lambda e: e["ts"])

    ours = [e for e in events if e["name"].startswith("tutti:") and e["cat"] == "user_annotation"]
    shapes = {e["name"]: e["args"].get("Input Dims") for e in ours}
    assert shapes["tutti:all_reduce"] == shapes["tutti:broadcast"] == [[6]]
    assert shapes["tutti:_reduce_scatter_base"] == [[24]]
    assert shapes["tutti:send"] == [[6]]

    def sizes(event):
        return [
            event["args"][key] for key in ("Collective name", "In msg nelems", "Out msg nelems")
        ]

    calls = [e for e in events if e["name"] == "record_param_comms"]
    assert [sizes(each) for each in calls[:15]] == [
        ["allreduce", 6, 6],
        ["broadcast", 6, 6],
        ["reduce", 6, 6],
        ["_allgather_base", 6, 24],
        ["all_gather", 6, 24],
        ["all_gather", rank + 1, 10],
        ["_reduce_scatter_base", 24, 6],
        ["reduce_scatter", 24, 6],
        ["gather", 6, 24 * (rank == 0)],
        ["scatter", 24 * (rank == 0), 6],
        ["all_to_allv", 24, 24],
        ["allreduce", 6, 6],
        ["barrier", 0, 0],
        ["send", 6, 6],
        ["recv", 6, 6],
    ]
    first = calls[0]["args"]
    assert (first["dtype"], first["Group size"]) == ("Float", SIZE)
    assert first["Process Group Description"] == "watched"
    assert first["Process Group Ranks"] == "[0, 1, 2, 3]"
    assert calls[13]["args"]["Dst Rank"] == calls[14]["args"]["Src Rank"] == rank ^ 1
    assert calls[10]["args"]["In split size"] == "[6, 6, 6, 6]"
    if device == "cuda" and CAN_SPIN:
        kernels = [e for e in events if e["cat"] == "kernel" and "Collective name" in e["args"]]
        assert sizes(kernels[0]) == ["allreduce", 6, 6]
    dist.destroy_process_group(group)


def test_sequence_numbers_count_collectives_and_no_messages(rank, device):
    group, x = dist.new_group(), sample(rank, device)
    dist.all_reduce(x, group=group)
    dist.all_reduce(x, group=group, async_op=True).wait()
    (dist.send if rank % 2 else dist.recv)(x, rank ^ 1, group)
    assert group._get_sequence_number_for_group() == 2
    dist.destroy_process_group(group)


def test_a_duration_includes_the_wait_for_a_late_rank(rank, device):
    group, x = dist.new_group(), sample(rank, device)
    untimed = dist.all_reduce(x, group=group, async_op=True)
    untimed.wait()
    with pytest.raises(RuntimeError, match="was not timed"):
        untimed._get_duration()
    group._enable_collectives_timing()
    getattr(torch, device).synchronize()
    since = time.monotonic()
    if rank == 0:
        work = dist.all_reduce(x, group=group, async_op=True)
        with pytest.raises(RuntimeError, match="only once it has completed"):
            work._get_duration()
    meet()
    if rank != 0:
        time.sleep(0.2)
        work = dist.all_reduce(x, group=group, async_op=True)
    work.wait()
    getattr(torch, device).synchronize()
    assert 100 * (rank == 0) < work._get_duration() < 1000 * (time.monotonic() - since)
    dist.destroy_process_group(group)


@pytest.fixture
def records(monkeypatch, tmp_path):
    """The folder of the dumps."""
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "20")
    monkeypatch.setenv("TORCH_NCCL_ENABLE_TIMING", "1")
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "trace_"))
    return tmp_path


def entries(**options):
    return pickle.loads(tutti.dump_trace(**options))["entries"]


def record_calls(rank, device):
    make_each_call(rank, device)
    exchange(rank, device)
    getattr(torch, device).synchronize()
    dump = pickle.loads(tutti.dump_trace())
    first, *_, last = found = dump["entries"]
    assert (first["input_sizes"], first["input_dtypes"]) == ([[6]], ["Float"])
    assert "make_each_call" in [frame["name"] for frame in first["frames"]]
    assert dump["pg_config"][first["process_group"][0]]["ranks"] == "[0, 1, 2, 3]"
    assert [each["collective_seq_id"] for each in found[:13]] == list(range(1, 14))
    assert found[13]["profiling_name"] == f"nccl:send {rank}->{rank ^ 1}" and last["is_p2p"]
    assert all(each["state"] == "completed" and each["duration_ms"] >= 0 for each in found)

    x = sample(rank, device)
    work = dist.all_reduce(x, async_op=True) if rank == 0 else None
    assert len(entries(only_active=True)) == (rank == 0)
    dist.distributed_c10d._get_default_store().add("looked", 1)
    while dist.distributed_c10d._get_default_store().add("looked", 0) < SIZE:
        time.sleep(0.01)
    work.wait() if work else dist.all_reduce(x)
    for _ in range(50):
        dist.all_reduce(x)
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(x)
        graph.replay()
        torch.cuda.synchronize()
    assert [each["collective_seq_id"] for each in entries()] == list(range(45, 65))
    assert not entries(only_active=True)


def test_the_flight_recorder_has_the_latest_calls(device, records):
    assert run_apart(record_calls, SIZE, device=device) == [None] * SIZE


def leave_out_a_call(rank, device):
    make_each_call(rank, device)
    getattr(torch, device).synchronize()
    bystanders = dist.new_group(backend="gloo")
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    with pytest.raises(dist.DistBackendError):
        if rank == 2:
            dist.barrier(bystanders)
        else:
            dist.all_reduce(torch.zeros(8, device=device))
            getattr(torch, device).synchronize()
        tutti.check()
    if rank != 2:
        dist.barrier(bystanders)
    start_group()


def test_a_failure_leaves_dumps_in_which_torchfrtrace_finds_the_late_rank(device, records):
    assert run_apart(leave_out_a_call, SIZE, device=device) == [None] * SIZE
    last = pickle.loads((records / "trace_0").read_bytes())["entries"][-1]
    assert last["state"] != "completed" and last["frames"] and last["timeout_ms"] == 1000
    tool = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
    report = subprocess.run(
        [*tool, records, "-p", "trace_"], capture_output=True, text=True, check=True, timeout=300
    ).stderr
    findings = [line for line in report.splitlines() if re.search("number|missing|rror:", line)]
    assert findings == [
        "Not all ranks joining collective, sequence number: 14",
        "missing ranks: {2}",
    ]


def test_the_flight_recorder_is_off_unless_it_has_a_size(monkeypatch):
    monkeypatch.delenv("TORCH_FR_BUFFER_SIZE", raising=False)
    with pytest.raises(RuntimeError, match="set TORCH_FR_BUFFER_SIZE"):
        tutti.dump_trace()


def test_stragglers_names_the_rank_that_is_late(rank, device):
    group, x = dist.new_group(), sample(rank, device)
    for _ in range(20):
        time.sleep(0.06 * (rank == 2))
        dist.all_reduce(x, dist.ReduceOp.MAX, group)
        x.cpu()
    meet()
    report = tutti.stragglers(group, device)
    worst = max(report["ranks"], key=lambda each: each["cost"])
    assert (worst["rank"], worst["last_arrivals"] >= 10) == (2, True), report
    meet()
