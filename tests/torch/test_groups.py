"""Ways to make and end groups."""

import time

import pytest
import torch
import torch.distributed as dist
from ranks import SIZE, same, sample, samples, start_group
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


def test_a_mesh(rank, device):
    check_mesh(rank, device)
    dist.destroy_process_group()


@pytest.mark.parametrize("backend", ["tutti", "cpu:gloo,cuda:tutti"])
def test_groups_that_are_bound_to_a_gpu(rank, cuda, backend):
    start_group(backend, device_id=torch.device(cuda, torch.cuda.current_device()))
    dist.barrier()
    check_mesh(rank, cuda)  # by splitting
    group = dist.new_group([1, 2])
    if rank in (1, 2):
        check_sum(group, [1, 2], rank, cuda)
    dist.destroy_process_group()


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
