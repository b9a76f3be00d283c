"""Streams, memory and graphs, which behave as with the nccl backend."""

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import SIZE, same, sample, samples


def slowly(tensor):
    """A copy that the current stream makes only after some 50 ms."""
    late = torch.zeros_like(tensor)
    torch.cuda._sleep(100_000_000)
    return late.copy_(tensor)


@pytest.mark.parametrize("form", ["plain", "work", "future"])
def test_a_call_follows_the_current_stream_and_the_host_goes_on(rank, cuda, form):
    every = samples(cuda)
    dist.all_reduce(slowly(every[rank]) * 2)  # loads the kernels
    torch.cuda.synchronize()
    caller, waiter = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(waiter):
        doubled = torch.zeros_like(every[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(caller):
        mine = slowly(every[rank])
        work = dist.all_reduce(mine, async_op=form != "plain")
    with torch.cuda.stream(waiter if work else caller):
        if work:
            (work.get_future() if form == "future" else work).wait()
        torch.mul(mine, 2, out=doubled)
        assert not caller.query()
        same(doubled, 2 * sum(every))


def test_the_current_stream_goes_on_beside_an_async_call(rank, cuda):
    mine, gate = sample(rank, cuda), torch.zeros(1)
    dist.all_reduce(mine + 1)
    torch.cuda.synchronize()
    if rank == 1:
        dist.recv(gate, 0)
    work = dist.all_reduce(mine, async_op=True)
    if rank == 0:
        torch.cuda.current_stream().synchronize()
        dist.send(gate, 1)
    work.wait()
    same(mine, sum(samples(cuda)))


def test_a_barrier_waits_for_the_current_stream(rank, cuda):
    dist.all_reduce(sample(rank, cuda))
    slowly(sample(rank, cuda))
    before = torch.cuda.Event()
    before.record()
    dist.barrier()
    assert before.query()


def test_memory_is_free_again_after_a_wait(rank, cuda):
    whole = torch.empty(SIZE << 20, device=cuda)
    dist.all_gather_into_tensor(whole, torch.ones(1 << 20, device=cuda))
    torch.cuda.empty_cache()
    active = torch.cuda.memory_stats()["active_bytes.all.current"]
    work = dist.all_gather_into_tensor(whole, torch.ones(1 << 20, device=cuda), async_op=True)
    assert torch.cuda.memory_stats()["active_bytes.all.current"] > active
    work.wait()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == active


@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_replays_between_eager_calls_and_outlives_its_group(rank, cuda, warm):
    group, shape = dist.new_group(), (SIZE, 50_000)
    mine = sample(rank, cuda, shape)
    if warm:
        dist.all_reduce(mine[0, :1].clone(), group=group)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = (mine + 0).t()
        work = dist.all_reduce(total, group=group, async_op=True)
        parts = [torch.empty_like(mine) for _ in range(SIZE)]
        dist.all_gather(parts, mine, group=group)
        work.wait()
        shard, passed = torch.empty_like(mine[0]), torch.empty_like(mine)
        dist.reduce_scatter_tensor(shard, mine.view(-1), group=group, async_op=True).wait()
        ring = [
            dist.P2POp(dist.isend, mine, (rank + 1) % SIZE, group),
            dist.P2POp(dist.irecv, passed, (rank - 1) % SIZE, group),
        ]
        dist.batch_isend_irecv(ring)[0].wait()
    for step in range(20):
        every = [x + step for x in samples(cuda, shape)]
        mine.copy_(every[rank])
        graph.replay()
        dist.all_reduce(mine, group=group, async_op=True).wait()
        same([total.t(), mine, shard], [sum(every), sum(every), sum(every)[rank]])
        same([*parts, passed], [*every, every[rank - 1]])
    tutti.check(group)
    dist.destroy_process_group(group)
