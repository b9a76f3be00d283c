"""Works, futures and messages."""

import time

import pytest
import torch
import torch.distributed as dist
from ranks import SIZE, meet, same, sample, samples


def test_works_may_be_waited_for_in_any_order(rank, device):
    tensors = [sample(rank + i, device, (1 + 1000 * i,)) for i in range(50)]
    works = [dist.all_reduce(x, async_op=True) for x in tensors]
    for i in reversed(range(50)):
        works[i].wait()
        same(tensors[i], sum(sample(r + i, device, (1 + 1000 * i,)) for r in range(SIZE)))


def test_a_call_does_not_wait_for_a_late_rank(rank, device):
    mine, gate = sample(rank, device), torch.zeros(1)
    dist.all_reduce(mine.clone())
    if rank == 1:
        dist.recv(gate, 0)
    work = dist.all_reduce(mine, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        dist.send(gate, 1)
    while not work.is_completed():
        time.sleep(0.001)
    same(work.result(), [sum(samples(device))])


def test_a_dropped_work_keeps_its_tensors(rank, device):
    shape, gate = (1 << 18,), torch.zeros(1)
    whole = torch.zeros(SIZE << 18, device=device)
    dist.all_gather_into_tensor(whole, sample(0, device, shape))
    if rank == 1:
        dist.recv(gate, 0)
    dist.all_reduce(gate.to(device, copy=True), async_op=True)  # holds the next call back
    dist.all_gather_into_tensor(whole, sample(rank, device, shape), async_op=True)
    litter = [torch.full(shape, -1.0, device=device) for _ in range(8)]
    if rank == 0:
        dist.send(gate, 1)
    dist.barrier()
    same(whole, torch.cat(samples(device, shape)))
    assert all((x == -1).all() for x in litter)


def test_a_callback_may_wait_for_another_call(rank, device):
    def again(future):
        return dist.all_reduce(future.value()[0] + 1, async_op=True).get_future().wait()[0]

    time.sleep(0.01 * rank)
    future = dist.all_reduce(sample(rank, device), async_op=True).get_future()
    same(future.then(again).wait(), SIZE * (sum(samples(device)) + 1))


def test_calls_that_go_through_copies_keep_their_order(rank, device):
    total = sum(samples(device, (4, 3)))
    dist.all_reduce(sample(rank, device))
    mine = sample(rank, device, (4, 3))
    whole = torch.zeros_like(mine)
    rows = list(whole.unbind())
    time.sleep(0.02 * rank)
    works = [dist.all_reduce(x, async_op=True) for x in (mine.t(), mine.t(), mine)]
    works.append(dist.reduce_scatter_tensor(rows[rank], mine.view(-1), async_op=True))
    works.append(dist.all_gather(rows, rows[rank], async_op=True))
    for work in works:
        work.wait()
    same(whole, SIZE**3 * total)


def test_a_barrier_follows_an_earlier_calls_copy(rank, device):
    total = sum(samples(device, (4, 3)))
    for _ in range(30):
        mine = sample(rank, device, (4, 3))
        dist.all_reduce(mine.t(), async_op=True)
        dist.barrier()
        same(mine, total)


def test_a_callback_may_wait_for_a_later_future(rank):
    time.sleep(0.02 * rank)
    first = dist.all_reduce(sample(rank, "cpu"), async_op=True).get_future()
    time.sleep(0.02 * rank)
    second = dist.all_reduce(sample(rank, "cpu"), async_op=True).get_future()
    same(first.then(lambda _: second.wait()[0]).wait(), sum(samples("cpu")))


def test_calls_from_callbacks_keep_their_place(rank, device):
    def again(future):
        time.sleep(0.005 * ((rank + future.value()[0].numel()) % SIZE))
        return dist.all_reduce(future.value()[0].repeat(3), async_op=True).get_future().wait()[0]

    futures = []
    for length in range(1, 9):
        future = dist.all_reduce(sample(rank, device, (length,)), async_op=True).get_future()
        time.sleep(0.01 * (length % SIZE == rank))  # so some callbacks run at once
        futures.append(future.then(again).then(lambda done: done.value() + 1))
    last = sample(rank, device)
    dist.all_reduce(last)
    same(last, sum(samples(device)))
    for length, future in enumerate(futures, 1):
        same(future.wait(), SIZE * sum(samples(device, (length,))).repeat(3) + 1)


def test_a_callback_that_is_attached_late_makes_its_calls_late(rank):
    time.sleep(0.02 * rank)
    first = dist.all_reduce(sample(rank, "cpu"), async_op=True).get_future()
    second = dist.all_reduce(sample(rank, "cpu", (2,)), async_op=True)
    time.sleep(0.1 * (rank == 1))
    third = sample(rank, "cpu", (3,))
    first.then(lambda _: dist.all_reduce(third)).wait()
    second.wait()
    same(third, sum(samples("cpu", (3,))))


@pytest.mark.parametrize("reason", ["callback", "copy"])
def test_a_call_that_is_held_back_does_not_hold_its_caller(rank, reason):
    mine, gate = sample(rank, "cpu", (4, 3)), torch.zeros(1)
    if rank == 1:
        dist.recv(gate, 0)
    first = dist.all_reduce(mine.t() if reason == "copy" else mine, async_op=True)
    if reason == "callback":
        first.get_future().then(lambda _: mine.mul_(1))
    second = dist.all_reduce(mine, async_op=True)
    if rank == 0:
        dist.send(gate, 1)
    second.wait()
    same(mine, SIZE * sum(samples("cpu", (4, 3))))


def test_send_and_recv(rank, device):
    for shape in (0, 2), (2, 3), (500_001, 2):
        due = sample(rank ^ 1, device, shape)
        output = torch.zeros_like(due)
        for turn in range(2):
            if rank % 2 == turn:
                dist.send(sample(rank, device, shape).t(), rank ^ 1, tag=7)
            else:
                assert dist.recv(output.t(), rank ^ 1, tag=7) == rank ^ 1
        same(output, due)


def test_a_ring_of_lone_messages(rank, device):
    dist.all_reduce(torch.zeros(1, device=device))  # connects the pairs
    every = samples(device, (1 << 21,))
    output = torch.zeros_like(every[0])
    for work in dist.irecv(output, (rank - 1) % SIZE), dist.isend(every[rank], (rank + 1) % SIZE):
        work.wait()
    same(output, every[rank - 1])


def test_tags_choose_among_host_messages(rank):
    sends = [dist.isend(sample(tag, "cpu"), rank ^ 1, tag=tag) for tag in (1, 2)]
    for tag in 2, 1:
        output = torch.zeros(6)
        dist.recv(output, rank ^ 1, tag=tag)
        same(output, sample(tag, "cpu"))
    for work in sends:
        work.wait()


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
@pytest.mark.parametrize("length", [6, 1 << 20])
def test_a_receive_that_is_posted_first_may_be_matched_last(rank, backend, length):
    group = dist.new_group(backend=backend)
    outputs = {tag: torch.zeros(length) for tag in (1, 99)}
    if rank % 2:
        last = dist.irecv(outputs[99], rank ^ 1, group, tag=99)
        dist.recv(outputs[1], rank ^ 1, group, tag=1)
        meet()
        last.wait()
        same(outputs, {tag: sample(tag, "cpu", (length,)) for tag in outputs})
    else:
        dist.send(sample(1, "cpu", (length,)), rank ^ 1, group, tag=1)
        meet()
        dist.send(sample(99, "cpu", (length,)), rank ^ 1, group, tag=99)
    meet()
    dist.destroy_process_group(group)


def test_the_messages_of_a_batch_may_share_memory(rank, device):
    left, right = (rank - 1) % SIZE, (rank + 1) % SIZE
    every, row = samples(device), torch.zeros(9, device=device)
    mine = every[rank].clone()
    batch = [dist.P2POp(dist.isend, mine, peer) for peer in (left, right, rank ^ 2)]
    batch += [
        dist.P2POp(dist.irecv, row[:6], left),
        dist.P2POp(dist.irecv, row[3:], right),
        dist.P2POp(dist.irecv, mine, rank ^ 2),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same([row, mine], [torch.cat([every[left][:3], every[right]]), every[rank ^ 2]])


def test_the_outputs_of_a_list_may_share_memory(rank, device):
    every, shared = samples(device), torch.zeros(6, device=device)
    outputs = [torch.zeros_like(shared), *[shared] * (SIZE - 1)]
    dist.all_gather(outputs, every[rank])
    same(outputs[:2], [every[0], every[-1]])


def test_batch_isend_irecv(rank, device):
    group = dist.new_group()  # on which it is the first call
    every = samples(device, (1 << 19,))
    outputs = [torch.zeros_like(x) for x in every]
    sends = [dist.P2POp(dist.isend, every[rank] + peer, peer, group) for peer in range(SIZE)]
    receives = [dist.P2POp(dist.irecv, outputs[peer], peer, group) for peer in range(SIZE)]
    for work in dist.batch_isend_irecv(sends + receives):
        work.wait()
    same(outputs, [x + rank for x in every])
    if rank < 2:
        pair = [dist.P2POp(dist.irecv, outputs[0], 1 - rank, group), sends[1 - rank]]
        for work in dist.batch_isend_irecv(pair):
            work.wait()
        same(outputs[0], every[1 - rank] + rank)
    dist.destroy_process_group(group)
