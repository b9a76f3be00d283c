"""torch.distributed.pipelining, alone and in a mesh, against one process's losses."""

import pytest
import torch
import torch._dynamo  # optimizers import it, which takes each rank seconds
import torch.distributed as dist
from ranks import meet, run_apart
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, schedules
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH, STEPS = 16, 3
ONE_STAGE = ["GPipe", "1F1B"]
LOOPED = ["Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble"]
V_SHAPED = ["ZBVZeroBubble", "DualPipeV"]


class Layer(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


def batch(step, microbatches, device):
    """On a GPU, a microbatch is large enough that a send has to wait for its receive."""
    rows = microbatches * (1 << 18 if device == "cuda" else 64)
    seed = torch.Generator(device).manual_seed(step)
    inputs = torch.randn(rows, WIDTH, generator=seed, device=device)
    return inputs, inputs.flip(1)


def sgd(layers):
    return torch.optim.SGD(nn.ModuleList(layers).parameters(), lr=0.1)


def train_alone(stages, microbatches, device):
    model = nn.Sequential(*map(Layer, range(stages))).to(device)
    optimizer, losses = sgd([model]), []
    for step in range(STEPS):
        inputs, targets = batch(step, microbatches, device)
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(inputs), targets))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach()


def train(name, group, device, wrap=lambda layer: layer, share=lambda rows: rows):
    """Gives this rank's losses and one process's, or None without the last stage."""
    place, ranks = group.rank(), group.size()
    count, microbatches = ranks if name in ONE_STAGE else 2 * ranks, 2 * ranks
    second = [place + ranks] if name in LOOPED else [count - 1 - place] if name in V_SHAPED else []
    layers = {index: wrap(Layer(index).to(device)) for index in [place, *second]}
    own = torch.device(device, torch.cuda.current_device() if device == "cuda" else None)
    stages = [PipelineStage(each, i, count, own, group=group) for i, each in layers.items()]
    schedule = getattr(schedules, f"Schedule{name}")(
        stages if second else stages[0], microbatches, loss_fn=nn.functional.mse_loss
    )
    optimizer, losses = sgd(layers.values()), []
    for step in range(STEPS):
        inputs, targets = map(share, batch(step, microbatches, device))
        optimizer.zero_grad()
        each = []
        last = {"target": targets, "losses": each} if count - 1 in layers else {}
        schedule.step(*[inputs] if 0 in layers else [], **last)
        optimizer.step()
        losses += [loss.detach() for loss in each]
    if not losses:
        return None
    return torch.stack(losses).view(STEPS, -1).mean(1), train_alone(count, microbatches, device)


def check_schedule(rank, name, ranks, device, backend):
    group = dist.new_group(list(range(ranks)), backend=backend)
    if rank < ranks:
        if losses := train(name, group, device):
            torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
        dist.barrier(group)
        dist.destroy_process_group(group)
    meet()


@pytest.mark.parametrize("ranks", [3, 4])
@pytest.mark.parametrize("name", ONE_STAGE + LOOPED + V_SHAPED)
def test_every_schedule_trains(rank, name, ranks, device):
    check_schedule(rank, name, ranks, device, "tutti")


@pytest.mark.parametrize("name", ONE_STAGE + LOOPED)  # in the others a rank sends to itself
def test_gloo_has_the_same_losses(rank, name):
    check_schedule(rank, name, 4, "cpu", "gloo")


def train_in_a_mesh(rank, device):
    mesh = init_device_mesh(device, (2, 2, 2), mesh_dim_names=("pipeline", "data", "tensor"))

    def wrap(layer):
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        return fully_shard(parallelize_module(layer, mesh["tensor"], plan), mesh=mesh["data"])

    def share(rows):
        return rows.chunk(2)[mesh.get_local_rank("data")]

    for name in "1F1B", "GPipe", "Interleaved1F1B":
        if losses := train(name, mesh.get_group("pipeline"), device, wrap, share):
            mine, alone = losses
            dist.all_reduce(mine, dist.ReduceOp.AVG, mesh.get_group("data"))
            torch.testing.assert_close(mine, alone, rtol=1e-4, atol=0)
        meet()


def test_a_mesh_of_pipeline_data_and_tensor_parallelism_trains(device):
    failures = run_apart(train_in_a_mesh, 8, device=device)
    assert not any(failures), "\n".join(filter(None, failures))
