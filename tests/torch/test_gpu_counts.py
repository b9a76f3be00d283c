"""tutti.all_to_all_single, whose split sizes are tensors."""

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import CAN_SPIN, SIZE, meet, same, sample

ROOM = 40 * SIZE


def route(turn, rank, device, dtype=torch.bfloat16):
    """A rank's tokens, how many go to each rank, and what torch.distributed makes of them."""
    table = torch.randint(40, (SIZE, SIZE), generator=torch.Generator().manual_seed(turn))
    table[turn % SIZE] = 0
    tokens = sample(rank + turn, device, (ROOM, 3), dtype)
    due, sent, received = torch.full_like(tokens, -1), table[rank], table[:, rank]
    dist.all_to_all_single(
        due[: received.sum()], tokens[: sent.sum()], received.tolist(), sent.tolist()
    )
    return tokens, sent.to(device), due


def dispatch(tokens, sent):
    received, arrived = torch.empty_like(sent), torch.full_like(tokens, -1)
    dist.all_to_all_single(received, sent)
    tutti.all_to_all_single(arrived, tokens, received, sent)
    return arrived


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.complex64])
def test_it_agrees_with_split_sizes_in_lists(rank, device, dtype):
    for turn in range(3):
        tokens, sent, due = route(turn, rank, device, dtype)
        same(dispatch(tokens, sent.int() if turn else sent), due)


def test_compiled(rank, device):
    compiled = torch.compile(dispatch, backend="aot_eager", fullgraph=True)
    for turn in range(2):
        tokens, sent, due = route(turn, rank, device)
        same(compiled(tokens, sent), due)


@pytest.mark.skipif(not CAN_SPIN, reason="ranks that share a GPU need MPS to read counts there")
def test_a_graph_reads_the_sizes_at_each_replay(rank, cuda):
    tokens, sent, _ = route(0, rank, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        arrived = dispatch(tokens, sent)
    for turn in range(1, 5):
        *inputs, due = route(turn, rank, cuda)
        tokens.copy_(inputs[0])
        sent.copy_(inputs[1])
        graph.replay()
        same(arrived, due)


def test_bad_arguments_are_refused(rank, device):
    x, ones = sample(rank, device, (SIZE, 2)), torch.ones(SIZE, dtype=torch.int64, device=device)
    for words, arguments in {
        "rows of the input's": (x.double(), x, ones, ones),
        "contiguous": (x.t().contiguous().t(), x, ones, ones),
        "conjugated": (x.cfloat().conj(), x.cfloat(), ones, ones),
        "tensor of 4 int32 or int64": (x + 1, x, ones.tolist(), ones),
        "or int64 on": (x + 1, x, ones, ones.float()),
    }.items():
        with pytest.raises(ValueError, match=words):
            tutti.all_to_all_single(*arguments)


def test_sizes_that_do_not_fit_are_an_error(rank, device):
    group, x = dist.new_group(), sample(rank, device, (SIZE, 2))
    twos = torch.full((SIZE,), 2, device=device)
    with pytest.raises((ValueError, dist.DistBackendError), match="do not fit|reaches past"):
        tutti.all_to_all_single(x + 1, x, twos, twos, group)
        getattr(torch, device).synchronize()
        tutti.check(group)
    meet()  # or a rank could hear of the abort first
    dist.distributed_c10d._abort_process_group(group)
