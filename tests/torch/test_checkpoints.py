"""torch.distributed.checkpoint, beside training."""

import pytest
import torch
import torch._dynamo  # optimizers import it, which takes each rank seconds
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import SIZE, meet, same
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard


@pytest.mark.parametrize("use_collectives", [True, False])
def test_async_save_runs_on_the_default_group_while_training_goes_on(
    rank, device, tmp_path, use_collectives
):
    # CPU calls are one sequence, as on gloo, so training on the CPU needs a group of its own.
    group = dist.group.WORLD if device == "cuda" else dist.new_group()
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 64).to(device)
    fully_shard(model, mesh=DeviceMesh.from_group(group, device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        model(torch.full((2, 64), rank / SIZE, device=device)).square().mean().backward()
        optimizer.step()

    step()
    due = {name: each.clone() for name, each in model.state_dict().items()}
    saving = dcp.async_save(
        model.state_dict(), checkpoint_id=tmp_path, use_collectives=use_collectives
    )
    done = torch.zeros(1, device=device)
    while not done.item():
        step()
        dist.barrier(group)
        dist.all_reduce(done.fill_(saving.done()), dist.ReduceOp.MIN, group)
    saving.result()
    meet()

    loaded = {name: torch.zeros_like(each) for name, each in due.items()}
    dcp.load(loaded, checkpoint_id=tmp_path)
    same([each.to_local() for each in loaded.values()], [each.to_local() for each in due.values()])
