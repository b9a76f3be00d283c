"""Bad arguments, and ranks that are late, lost or at odds."""

import os
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import SIZE, meet, run_apart, same, sample, samples

SHORT = timedelta(seconds=0.5)


def impatient_group(device):
    group = dist.new_group()
    dist.all_reduce(torch.zeros(1, device=device), group=group)
    settle(device, group)
    group._get_backend(torch.device(device)).set_timeout(SHORT)
    return group


def settle(device, group):
    getattr(torch, device).synchronize()
    tutti.check(group)


def test_bad_arguments_leave_the_group_working(rank, device):
    x, world = sample(rank, device, (SIZE,)), dist.group.WORLD
    strange = x.view(torch.float8_e4m3fnuz)
    for words, call in {
        "counts do not fit": lambda: dist.all_gather_into_tensor(x, x + 1),
        "of Double and of Float": lambda: world._allgather_base(x.double(), x[:1]),
        "list has 1 tensors": lambda: dist.all_gather([x], x),
        "float32 has no op band": lambda: dist.all_reduce(x, dist.ReduceOp.BAND, async_op=True),
        "Bool has no op avg": lambda: dist.all_reduce(x.bool(), dist.ReduceOp.AVG),
        "fnuz has no op sum": lambda: dist.all_reduce(strange),
        "root is 9": lambda: world.broadcast(x, 9),
        "4 rows do not split": lambda: dist.all_to_all_single(x, x + 1, [1, 1, 1, 2], [1] * 4),
        "input and output overlap": lambda: dist.all_gather_into_tensor(x, x[rank ^ 1, None]),
        "single memory location": lambda: dist.all_reduce(x[:1].expand(3)),
        "(?i)sparse": lambda: dist.all_reduce(x.to_sparse()),
        "tag is negative|has to name its source": lambda: dist.recv(x, tag=-1),
        "more than one element": lambda: dist.batch_isend_irecv(
            [dist.P2POp(dist.irecv, x[:1].expand(3), rank)]
        ),
    }.items():
        with pytest.raises(RuntimeError, match=words):
            call()
    dist.all_reduce(x)
    same(x, sum(samples(device, (SIZE,))))


@pytest.mark.parametrize("form", ["plain", "work", "future"])
def test_a_late_rank_is_named(rank, device, form):
    group = impatient_group(device)
    if rank != 2:
        with pytest.raises(RuntimeError, match="allreduce .* waited 0.5 s for rank 2"):
            work = dist.all_reduce(sample(rank, device), group=group, async_op=form != "plain")
            if work:
                (work.get_future() if form == "future" else work).wait()
            assert device == "cuda"
            settle(device, group)
    meet()
    with pytest.raises(dist.DistBackendError, match="for rank 2"):
        tutti.check(group)
    with pytest.raises(dist.DistBackendError, match="for rank 2"):
        dist.barrier(group)
    dist.destroy_process_group(group)


def test_a_failure_that_nobody_heard_of_is_raised_at_the_end(rank, cuda):
    group = impatient_group(cuda)
    if rank != 2:
        dist.all_reduce(sample(rank, cuda), group=group)
        torch.cuda.synchronize()
    meet()
    with pytest.raises(dist.DistBackendError, match="for rank 2"):
        dist.destroy_process_group(group)
    dist.destroy_process_group(group)


def test_a_failed_cuda_call_leaves_nans_and_fails_cpu_calls_too(rank, cuda):
    group = impatient_group(cuda)
    if rank != 2:
        mine = sample(rank, cuda)
        dist.all_reduce(mine, group=group)
        assert mine.cpu().isnan().all()
        with pytest.raises(dist.DistBackendError, match="for rank 2"):
            dist.all_reduce(torch.zeros(1), group=group)
    meet()
    dist.distributed_c10d._abort_process_group(group)


def test_a_callback_that_never_returns_is_named(rank):
    group, entered, go_on = dist.new_group(), threading.Event(), threading.Event()
    if rank != 0:
        meet()
    future = dist.all_reduce(torch.zeros(1), group=group, async_op=True).get_future()
    if rank == 0:
        future.then(lambda _: (entered.set(), go_on.wait()))
        meet()
        entered.wait()
    future.wait()
    meet()
    if rank == 0:
        group._get_backend(torch.device("cpu")).set_timeout(SHORT)
        with pytest.raises(dist.DistBackendError, match="waited 0.5 s for a callback"):
            dist.all_reduce(torch.zeros(1), group=group)
        go_on.set()
    meet()
    dist.destroy_process_group(group)


def test_the_timeout_of_a_new_group_holds(rank):
    group = dist.new_group(timeout=4 * SHORT)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="waited 2 s for rank 3.* process group"):
            dist.recv(torch.zeros(1), 3, group)
    meet()
    dist.destroy_process_group(group)  # raises nothing on the ranks that took no part


def test_a_wait_that_times_out_can_be_tried_again(rank, device):
    mine, gate = sample(rank, device), torch.zeros(1)
    dist.all_reduce(mine.clone())
    if rank == 1:
        dist.recv(gate, 0)
    work = dist.all_reduce(mine, async_op=True)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 0.05 s"):
            work.wait(SHORT / 10)
        dist.send(gate, 1)
    work.wait()
    same(mine, sum(samples(device)))


def test_a_rank_that_does_not_join_is_named(rank):
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 did not join .* within 0.5 s"):
            dist.new_group([0, 1], timeout=SHORT)
    else:
        dist.new_group([0])
    meet()


def test_ranks_that_disagree_are_told(rank, device):
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError, match=r"\b200\b"):
        dist.all_reduce(torch.zeros(200 if rank == 3 else 100, device=device), group=group)
        settle(device, group)
    dist.destroy_process_group(group)


def test_another_thread_can_abort(rank, device):
    group = dist.new_group()
    dist.all_reduce(sample(rank, device), group=group)
    settle(device, group)
    meet()
    if rank == 0:
        threading.Timer(0.2, group.abort).start()
    if rank != 3:
        with pytest.raises(dist.DistBackendError, match="aborted"):
            dist.all_reduce(sample(rank, device), group=group)
            settle(device, group)
    meet()
    dist.distributed_c10d._abort_process_group(group)


@pytest.mark.parametrize("call", ["collective", "send"])
def test_another_thread_can_abort_a_destroy(rank, call):
    group, large = dist.new_group(), torch.zeros(1 << 22)
    if rank == 0:
        if call == "send":
            work = dist.isend(large, 1, group)
        else:
            work = dist.all_reduce(large, group=group, async_op=True)
        threading.Timer(0.2, group.abort).start()
        dist.destroy_process_group(group)
        with pytest.raises(dist.DistBackendError, match="aborted"):
            work.wait()
    meet()
    if rank != 0:
        dist.destroy_process_group(group)


def lose_rank_1(rank):
    meet()
    if rank == 1:
        os._exit(1)
    with pytest.raises(dist.DistBackendError, match="rank 1 .*died"):
        meet()


def leave_with_a_receive_open(rank):
    work = dist.irecv(torch.zeros(1), 1 - rank)
    meet()
    tutti._at_exit()
    dist.destroy_process_group()
    with pytest.raises(dist.DistBackendError, match="aborted"):
        work.wait()


def test_receives_that_nothing_matches_do_not_hold_up_the_exit():
    assert run_apart(leave_with_a_receive_open, 2) == [None, None]


def test_a_dead_rank_is_named():
    assert run_apart(lose_rank_1, 2) == [None, "rank 1 died"]
