"""Results of every collective, in each of its forms."""

import functools

import pytest
import torch
import torch.distributed as dist
from ranks import SIZE, same, sample, samples
from torch.distributed import _functional_collectives as functional

Op = dist.ReduceOp
FOLDS = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}
forms = pytest.mark.parametrize("form", ["plain", "async", "strided", "strided async"])


class Form:
    def __init__(self, name, device):
        self.device, self.strided, self.is_async = device, "strided" in name, "async" in name

    def lay_out(self, tensor):
        """A copy; when strided, with elements between its own that must stay as they are."""
        if not self.strided:
            return tensor.clone()
        return torch.stack([tensor, torch.full_like(tensor, 99)], -1)[..., 0]

    def blank(self, like):
        return self.lay_out(torch.full_like(like, -1))

    def call(self, collective, *arguments, **options):
        work = collective(*arguments, async_op=self.is_async, **options)
        assert (work is not None) == self.is_async
        if work:
            work.wait()

    def check(self, actual, expected):
        same(actual, expected)
        for tensor in actual if isinstance(actual, list) else [actual]:
            assert not self.strided or (tensor._base[..., 1] == 99).all()


@forms
def test_reductions(rank, device, form):
    form = Form(form, device)
    for shape in (), (0,), (3, 5), (300_007,):
        every = samples(device, shape)
        mine = form.lay_out(every[rank])
        form.call(dist.all_reduce, mine)
        form.check(mine, sum(every))
        mine = form.lay_out(every[rank])
        form.call(dist.reduce, mine, 2)
        form.check(mine, sum(every) if rank == 2 else every[rank])


@forms
def test_reduce_scatter(rank, device, form):
    form = Form(form, device)
    for rows in 1, 50_001:
        every = samples(device, (SIZE * rows, 2))
        total = sum(every).chunk(SIZE)[rank]
        output = form.blank(total)
        form.call(dist.reduce_scatter_tensor, output, form.lay_out(every[rank]))
        form.check(output, total)

        uneven = [3 * rows - 1, 0, 1, rows]
        total = sum(every).split(uneven)[rank]
        output = form.blank(total)
        form.call(dist.reduce_scatter, output, [form.lay_out(x) for x in every[rank].split(uneven)])
        form.check(output, total)


@forms
def test_broadcast_and_all_gather(rank, device, form):
    form = Form(form, device)
    for shape in (0, 2), (3, 5), (100_003, 1):
        every = samples(device, shape)
        mine = form.lay_out(every[rank])
        whole = form.blank(torch.cat(every))
        form.call(dist.all_gather_into_tensor, whole, mine)
        form.check(whole, torch.cat(every))
        form.call(dist.broadcast, mine, 1)
        form.check(mine, every[1])


@forms
def test_lists_may_be_uneven(rank, device, form):
    form = Form(form, device)
    for lengths in [5] * SIZE, [3, 0, 200_001, 1]:
        every = [sample(r, device, (length,)) for r, length in enumerate(lengths)]
        parts = [form.blank(x) for x in every]
        form.call(dist.all_gather, parts, form.lay_out(every[rank]))
        form.check(parts, every)

        parts = [form.blank(x) for x in every] if rank == 3 else None
        form.call(dist.gather, form.lay_out(every[rank]), parts, 3)
        if parts:
            form.check(parts, every)
        mine = form.blank(every[rank])
        form.call(dist.scatter, mine, parts, 3)
        form.check(mine, every[rank])


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this PyTorch lacks it")
def test_gather_into_a_tensor(rank, device):
    whole = torch.zeros(SIZE * 6, device=device) if rank == 1 else None
    dist.gather_single(sample(rank, device), whole, 1)
    if rank == 1:
        same(whole, torch.cat(samples(device)))


@forms
def test_all_to_all(rank, device, form):
    form = Form(form, device)
    every = samples(device, (SIZE * 2, 3))
    output = form.blank(every[0])
    form.call(dist.all_to_all_single, output, form.lay_out(every[rank]))
    form.check(output, torch.cat([x.chunk(SIZE)[rank] for x in every]))

    def block(source, target):  # rank 2 sends and receives nothing
        rows = 0 if 2 in (source, target) else 1000 * source + target + 1
        return sample(SIZE * source + target, device, (rows, 3))

    sent, due = [block(rank, r) for r in range(SIZE)], [block(r, rank) for r in range(SIZE)]
    output = form.blank(torch.cat(due))
    rows = [len(x) for x in due], [len(x) for x in sent]
    form.call(dist.all_to_all_single, output, form.lay_out(torch.cat(sent)), *rows)
    form.check(output, torch.cat(due))
    outputs = [form.blank(x) for x in due]
    form.call(dist.all_to_all, outputs, [form.lay_out(x) for x in sent])
    form.check(outputs, due)


def test_inputs_may_lie_in_outputs(rank, device):
    every = samples(device)
    whole = torch.zeros(SIZE, 6, device=device)
    dist.all_gather_into_tensor(whole.view(-1), whole[rank].copy_(every[rank]))
    same(whole, torch.stack(every))
    dist.reduce_scatter_tensor(whole[rank], whole.view(-1))
    same(whole[rank], SIZE * every[rank])

    parts = [every[rank].clone() for _ in every]
    dist.all_gather(parts, parts[0])
    same(parts, every)
    dist.reduce_scatter(parts[0], parts)
    same(parts[0], SIZE * every[rank])
    parts = [x + 10 * rank for x in every]
    dist.all_to_all(parts, parts)
    same(parts, [every[rank] + 10 * r for r in range(SIZE)])


def test_ops_and_types(rank, device):
    integers = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
    for dtype in *integers, torch.float16, torch.bfloat16, torch.float32, torch.float64:
        every = [x % 3 + 1 for x in samples(device, dtype=dtype)]
        every[1] += 1
        for name in list(FOLDS)[: 7 if dtype in integers else 4]:
            mine = every[rank].clone()
            dist.all_reduce(mine, getattr(Op, name))
            same(mine, functools.reduce(FOLDS[name], every))

    every = [sample(r, device) % (r + 2) > 0 for r in range(SIZE)]
    for name, fold in FOLDS.items():
        mine = every[rank].clone()
        dist.all_reduce(mine, getattr(Op, name))
        same(mine.view(torch.uint8), functools.reduce(fold, every).to(torch.uint8))

    every = [x * (1 + 2j) for x in samples(device, (SIZE,))]
    mine = torch.empty_like(every[0][:1])
    dist.reduce_scatter_tensor(mine, every[rank].conj(), Op.AVG)
    same(mine[0], sum(every)[rank].conj() / SIZE)

    for dtype in torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.uint64:
        every = samples(device, (8,), torch.uint8)
        mine = every[rank].clone().view(dtype)
        dist.broadcast(mine, 3)
        same(mine.view(torch.uint8), every[3])


def test_small_floats_round_once(rank, device):
    mine = torch.tensor([256 if rank == 0 else 1.25], dtype=torch.bfloat16, device=device)
    dist.all_reduce(mine)
    assert mine.item() == 260
    mine = torch.tensor([60000], dtype=torch.float16, device=device)
    dist.all_reduce(mine, Op.AVG)
    assert mine.item() == 60000


def test_premul_sum(rank, device):
    every = samples(device, (SIZE,))
    mine = torch.empty(1, device=device)
    dist.reduce_scatter_tensor(mine, every[rank], dist._make_nccl_premul_sum(0.25))
    same(mine[0], sum(every)[rank] / 4)
    mine = every[rank].clone()
    dist.all_reduce(mine, dist._make_nccl_premul_sum(torch.tensor([rank + 1.0], device=device)))
    same(mine, sum(x * (r + 1) for r, x in enumerate(every)))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("names_device", [False, True])
def test_coalesced(rank, device, is_async, names_device):
    def coalesce(collective, *arguments):
        named = torch.device(device) if names_device else None
        with dist._coalescing_manager(device=named, async_ops=is_async) as manager:
            for each in zip(*arguments, strict=True):
                collective(*each)
        manager.wait()

    sets = [samples(device, (SIZE * rows, 2)) for rows in (1, 20_000, 3)]
    mine = [every[rank].clone() for every in sets]
    wholes = [torch.cat(every).zero_() for every in sets]
    coalesce(dist.all_gather_into_tensor, wholes, mine)
    same(wholes, [torch.cat(every) for every in sets])
    shards = [torch.empty_like(x.chunk(SIZE)[0]) for x in mine]
    coalesce(dist.reduce_scatter_tensor, shards, mine)
    same(shards, [sum(every).chunk(SIZE)[rank] for every in sets])
    coalesce(dist.all_reduce, [x.t() for x in mine])
    same(mine, [sum(every) for every in sets])
    coalesce(dist.broadcast, shards, [0, 1, 2])
    same(shards, [sum(every).chunk(SIZE)[root] for root, every in enumerate(sets)])
    coalesce(dist.all_reduce, [])


def test_older_coalesced_functions(rank, device):
    due = [[sample(r, device), sample(r, device, (2, 2))] for r in range(SIZE)]
    outputs = [[torch.zeros_like(x) for x in each] for each in due]
    dist.all_gather_coalesced(outputs, due[rank])
    same(outputs, due)
    dist.all_reduce_coalesced(outputs[rank], async_op=True).wait()
    same(outputs[rank], [sum(column) for column in zip(*due, strict=True)])


def test_functional_collectives(rank, device):
    every, world = samples(device, (SIZE, 2)), dist.group.WORLD
    same(functional.all_reduce(every[rank], "avg", world) + 0, sum(every) / SIZE)
    same(functional.all_gather_tensor(every[rank], 0, world) + 0, torch.cat(every))
    same(functional.reduce_scatter_tensor(every[rank], "sum", 0, world)[0] + 0, sum(every)[rank])


def test_objects(rank):
    due = [{"rank": r, "text": "x" * 1000 * r} for r in range(SIZE)]
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, due[rank])
    assert gathered == due
    gathered = [None] * SIZE if rank == 1 else None
    dist.gather_object(due[rank], gathered, 1)
    mine = [None]
    dist.scatter_object_list(mine, gathered, 1)
    assert mine == [due[rank]]
    dist.broadcast_object_list(mine, 2)
    assert mine == [due[2]]
    if rank == 0:
        dist.send_object_list(due, 3)
    if rank == 3:
        gathered = [None] * SIZE
        dist.recv_object_list(gathered, 0)
        assert gathered == due


def test_autograd_and_inference_mode_do_not_see_the_copies(rank, device):
    every = samples(device, (2, 3))
    leaf = every[rank].clone().t().requires_grad_()
    dist.all_reduce(leaf)
    same(leaf.detach(), sum(every).t())
    with torch.inference_mode():
        mine = every[rank].clone().t()
        dist.all_reduce(mine, async_op=True).get_future().wait()
    same(mine, sum(every).t())
