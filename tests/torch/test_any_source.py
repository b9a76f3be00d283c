"""Receives that name no source. gloo is the control."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import SIZE, meet, same, sample


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
@pytest.mark.parametrize("shape", [(3, 2), (300, 500)])
def test_a_server_gets_each_senders_messages_in_order(rank, backend, shape):
    group, turns, senders = dist.new_group(backend=backend), 3, [1, 3]  # rank 2 never connects
    if rank in senders:
        for turn in range(turns):
            dist.send(sample(10 * rank + turn, "cpu", shape), 0, group, tag=5)
    if rank == 0:
        seen = dict.fromkeys(senders, 0)
        for _ in range(turns * len(senders)):
            output = torch.zeros(shape[::-1]).t() if backend == "tutti" else torch.zeros(shape)
            source = dist.recv(output, group=group, tag=5)
            same(output, sample(10 * source + seen[source], "cpu", shape))
            seen[source] += 1
    meet()
    dist.destroy_process_group(group)


def test_receives_match_by_tag_and_then_oldest_first(rank):
    tags, named = [1, 2, 1, 1, 2], torch.zeros(1)
    outputs = [torch.zeros(1) for _ in tags]
    if rank == 0:
        works = [dist.irecv(each, tag=tag) for each, tag in zip(outputs, tags)]
        assert not any(work.is_completed() for work in works)
    meet()
    if rank == 2:
        for value, tag in enumerate([3, 2, 2, 1, 1, 1]):
            dist.send(torch.tensor([value + 1.0]), 0, tag=tag)
    if rank == 0:
        for work in works:
            work.get_future().wait()  # which leaves the probing to the backend's thread
            assert work._source_rank() == 2
        dist.recv(named, 2, tag=3)
        assert torch.cat([named, *outputs]).tolist() == [1, 4, 2, 5, 6, 3]


def test_a_receive_that_nothing_matches_times_out_and_the_group_goes_on(rank):
    group = dist.new_group()
    if rank == 0:
        group.set_timeout(timedelta(seconds=0.2))
        with pytest.raises(dist.DistBackendError, match="any rank waited 0.2 s for tag 4"):
            dist.recv(torch.zeros(1), group=group, tag=4)
        group.set_timeout(timedelta(seconds=60))
    total = torch.ones(1)
    dist.all_reduce(total, group=group)
    assert total == SIZE
    dist.destroy_process_group(group)


@pytest.mark.parametrize(
    "end, words", [("abort", "aborted"), ("leave", "no other rank"), ("destroy", "destroyed")]
)
def test_a_receive_ends_with_its_group(rank, end, words):
    group = dist.new_group()
    work = dist.irecv(torch.zeros(1), group=group) if rank == 0 else None
    meet()
    if (end, rank) == ("abort", 1):
        time.sleep(0.05)
        group.abort()
    leaves_first = (end == "leave" and rank != 0) or (end == "destroy" and rank == 0)
    if leaves_first:
        dist.destroy_process_group(group)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match=words):
            work.wait()
    meet()
    if not leaves_first:
        dist.destroy_process_group(group)
