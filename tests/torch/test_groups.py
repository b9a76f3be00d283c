"""Ways to make and end groups."""

import json
import os
import re
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import CAN_SPIN, SIZE, TIMEOUT, meet, run_apart, same, sample, samples, start_group
from torch.distributed.device_mesh import init_device_mesh


def check_sum(group, members, rank, device):
    mine = sample(rank, device)
    dist.all_reduce(mine, group=group)
    same(mine, sum(sample(r, device) for r in members))


def check_mesh(rank, device):
    mesh = init_device_mesh(device, (2, 2), mesh_dim_names=("outer", "inner"))
    check_sum(mesh.get_group("outer"), [rank % 2, rank % 2 + 2], rank, device)
    check_sum(mesh.get_group("inner"), [rank & 2, rank | 1], rank, device)


def test_new_groups(rank, device):
    for members in [0, 2, 3], [1], [1, 3]:
        group = dist.new_group(members)
        if rank in members:
            check_sum(group, members, rank, device)
            mine = sample(rank, device)
            dist.broadcast(mine, members[-1], group)
            same(mine, sample(members[-1], device))
            dist.destroy_process_group(group)


def test_a_store_serves_one_default_group_after_another(rank):
    for turn in range(4):
        time.sleep(0.02 * (rank == turn))
        start_group(prefix="shared")
        check_sum(None, range(SIZE), rank, "cpu")
    dist.destroy_process_group()


@pytest.mark.parametrize("absent, slow", [(1, 0), (0, 2), (2, 1)])
def test_a_group_forms_where_an_earlier_attempt_has_left_its_keys(rank, absent, slow):
    store = dist.PrefixStore(f"attempts/{absent}", dist.distributed_c10d._get_default_store())

    def join(name, timeout):
        return tutti._C.Backend(store, rank, range(SIZE), name, "", timeout, 0, False)

    if rank != absent:
        with pytest.raises(dist.DistBackendError, match='did not join team "first"'):
            join("first", timedelta(seconds=0.2))
    meet()
    time.sleep(0.2 * (rank == slow))
    backend, mine = join("next", TIMEOUT), sample(rank, "cpu")
    backend.allreduce([mine]).wait()
    same(mine, sum(samples("cpu")))


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
def test_many_groups_have_large_calls_at_once(rank, device, backend):
    shape = (8 << 20,) if device == "cuda" else (1 << 18,)
    groups, due = [dist.new_group(backend=backend) for _ in range(3)], sum(samples(device, shape))
    for late in range(SIZE):  # the first turn sets the groups up
        tensors = [sample(rank, device, shape) for _ in groups]
        getattr(torch, device).synchronize()
        meet()
        time.sleep(0.02 * (rank == late))
        for work in [dist.all_reduce(x, group=g, async_op=True) for x, g in zip(tensors, groups)]:
            work.wait()
        same(tensors, [due] * len(groups))
    for group in groups:
        dist.destroy_process_group(group)


def test_cpu_and_cuda_calls_are_two_sequences(rank, cuda):
    check_sum(None, range(SIZE), rank, cuda)
    tensors = {each: sample(rank, each) for each in ("cpu", cuda)}
    order = sorted(tensors, reverse=rank % 2 == 0)
    for work in [dist.all_reduce(tensors[each], async_op=True) for each in order]:
        work.wait()
    same(tensors, {each: sum(samples(each)) for each in tensors})


def test_a_barrier_on_the_gpu_follows_cpu_calls(rank, cuda):
    check_sum(None, range(SIZE), rank, cuda)
    mine = sample(rank, "cpu", (1 << 22,))
    work = dist.all_reduce(mine, async_op=True)
    dist.barrier()
    assert work.is_completed()


def test_a_mesh(rank, device):
    check_mesh(rank, device)
    dist.destroy_process_group()


def use_groups_that_are_bound_to_a_gpu(rank, cuda, backend):
    start_group(backend, device_id=torch.device(cuda, torch.cuda.current_device()))
    dist.barrier()
    check_mesh(rank, cuda)  # by splitting
    group = dist.new_group([1, 2])
    if rank in (1, 2):
        check_sum(group, [1, 2], rank, cuda)
    dist.destroy_process_group()


# gloo crashes if it splits a default group that is not the first gloo group of its process.
@pytest.mark.parametrize("backend", ["tutti", "cpu:gloo,cuda:tutti"])
def test_groups_that_are_bound_to_a_gpu(cuda, backend):
    assert not any(run_apart(use_groups_that_are_bound_to_a_gpu, SIZE, cuda=cuda, backend=backend))


def test_a_split(rank):
    half = dist.group.WORLD.split_group([0, 3] if rank in (0, 3) else [1, 2], group_name="half")
    mine = sample(rank, "cpu")
    half.allreduce([mine]).wait()
    same(mine, sample(rank, "cpu") + sample(3 - rank, "cpu"))


def test_beside_gloo(rank, device):
    start_group("cpu:gloo,cuda:tutti")
    backend = dist.group.WORLD._get_backend(torch.device(device))
    assert backend.name() == {"cpu": "gloo", "cuda": "tutti"}[device]
    check_sum(None, range(SIZE), rank, device)
    dist.barrier()
    dist.destroy_process_group()


def train_beside_gloo(rank, device):
    start_group("cpu:gloo,cuda:tutti")
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
    assert not dist.group.WORLD._has_hooks()
    dist.distributed_c10d._set_pg_timeout(TIMEOUT / 2)
    assert dist.group.WORLD._get_backend(torch.device("cuda")).options._timeout == TIMEOUT / 2
    dist.barrier()
    dist.destroy_process_group()


def test_nothing_warns_beside_gloo(device, capfd):
    assert run_apart(train_beside_gloo, 2, device=device) == [None, None]
    assert not re.search("No backend|only supported", capfd.readouterr().err)


def test_errors_have_the_groups_description(rank, device):
    group = dist.new_group(group_desc="experts")
    check_sum(group, range(SIZE), rank, device)
    name = f'team "experts:{group.group_name}{":cuda" * (device == "cuda")}"'
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5), group)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match=f"{name}: .*root is 9"):
            group.broadcast(sample(rank, device), 9)
        with pytest.raises(dist.DistBackendError, match=f"{name}.* waited 0.5 s"):
            dist.all_reduce(sample(rank, device), group=group)
            getattr(torch, device).synchronize()
            tutti.check(group)
    meet()
    dist.distributed_c10d._abort_process_group(group)


def test_an_sm_limit_reaches_the_team_and_its_splits(rank):
    def limit_of(group):
        return group._get_backend(torch.device("cuda")).options.max_sms

    group = dist.new_group(pg_options=tutti.Options(max_sms=3))
    half = group.split_group([rank & 2, rank | 1], group_name="half")
    assert (limit_of(dist.group.WORLD), limit_of(group), limit_of(half)) == (0, 3, 3)
    with pytest.raises(ValueError, match="max_sms is -1"):
        tutti.Options(max_sms=-1)
    dist.destroy_process_group(group)


@pytest.mark.skipif(not CAN_SPIN, reason="ranks that share a GPU need MPS for these kernels")
@pytest.mark.parametrize("form", ["tutti", "nccl"])
def test_an_sm_limit_bounds_the_kernels(rank, cuda, form, tmp_path):
    options = tutti.Options(max_sms=2)
    if form == "nccl":
        options = dist.ProcessGroupNCCL.Options()
        options.config.max_ctas = 2
    groups, mine = (
        [dist.new_group(), dist.new_group(pg_options=options)],
        torch.ones(1 << 22).cuda(),
    )
    with torch.profiler.profile() as profiler:
        for group in groups:
            dist.all_reduce(mine, group=group)
        torch.cuda.synchronize()
    same(mine, torch.full_like(mine, SIZE * SIZE))
    profiler.export_chrome_trace(str(tmp_path / str(rank)))
    events = json.loads((tmp_path / str(rank)).read_text())["traceEvents"]
    kernels = [each["args"] for each in events if each.get("cat") == "kernel"]
    blocks = {each.get("Process Group Name"): each["grid"][0] for each in kernels}
    assert blocks[groups[0].group_name] > 2 >= blocks[groups[1].group_name]
    for group in groups:
        dist.destroy_process_group(group)


def shrink(rank, device, fault):
    bound = (
        {"device_id": torch.device("cuda", torch.cuda.current_device())} if fault == "bound" else {}
    )
    start_group(**bound)
    check_sum(None, range(SIZE), rank, device)
    bystanders = dist.distributed_c10d._get_default_store()
    if rank == 1:
        return os._exit(0) if fault == "dies" else bystanders.wait(["shrunk"])
    if fault == "dies":
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            dist.all_reduce(torch.zeros(1))
    if fault == "stalls":
        dist.all_reduce(sample(rank, device), async_op=True)
    flags = dist.distributed_c10d.SHRINK_ABORT if fault == "stalls" else 0
    group = dist.shrink_group([1], shrink_flags=flags)
    assert (group, dist.get_rank(), group.size()) == (dist.group.WORLD, max(rank - 1, 0), 3)
    for each in "cpu", device:
        check_sum(None, [0, 2, 3], rank, each)
    dist.barrier()
    bystanders.set("shrunk", "")
    return None


@pytest.mark.parametrize("fault", ["leaves", "dies", "stalls", "bound"])
def test_a_group_shrinks(device, fault, monkeypatch, tmp_path):
    if fault == "bound" and device == "cpu":
        pytest.skip("a device_id is a GPU")
    if fault == "dies":
        monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))  # so, without MPS
    failures = run_apart(shrink, SIZE, device=device, fault=fault)
    assert failures == [None, "rank 1 died" if fault == "dies" else None, None, None]


def test_objects_on_a_group_with_no_cpu_backend(rank, cuda):
    start_group("cuda:tutti")
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, "x" * rank)
    assert gathered == ["x" * r for r in range(SIZE)]
    dist.destroy_process_group()


def test_under_the_debug_wrapper(rank, device):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    start_group("cpu:tutti,cuda:tutti")
    dist.set_debug_level(dist.DebugLevel.OFF)
    check_sum(None, range(SIZE), rank, device)
    dist.destroy_process_group()


def test_destroying_waits_for_calls_and_spares_their_works(rank, device):
    group, mine = dist.new_group(), sample(rank, device)
    work = dist.all_reduce(mine, group=group, async_op=True)
    dist.destroy_process_group(group)
    work.wait()
    same(mine, sum(samples(device)))
    with pytest.raises(dist.DistBackendError, match="has been destroyed"):
        group.allreduce([mine])


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
def test_receives_that_nothing_matches_do_not_hold_up_a_destroy(rank, backend):
    group = dist.new_group(backend=backend)
    work = dist.irecv(torch.zeros(1), rank ^ 1, group)
    start = time.monotonic()
    dist.destroy_process_group(group)
    assert time.monotonic() - start < TIMEOUT.total_seconds() / 2
    meet()
    if backend == "tutti":
        group.abort()
        with pytest.raises(dist.DistBackendError, match="aborted|destroyed"):
            work.wait()


def test_a_receive_outlives_its_group(rank):
    group, output = dist.new_group(), torch.zeros(6)
    if rank == 0:
        work = dist.irecv(output, 1, group)
        dist.destroy_process_group(group)
    meet()
    if rank == 1:
        dist.send(sample(1, "cpu"), 0, group)
    if rank == 0:
        work.wait()
        same(output, sample(1, "cpu"))
    else:
        dist.destroy_process_group(group)
