"""contrib/torch/transformer.py against one process and, on the CPU, against gloo."""

import functools
from unittest import mock

import torch
import torch._dynamo  # optimizers import it, which takes each rank seconds
import torch.distributed as dist
import transformer
from ranks import SIZE, same
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh

alone = functools.cache(transformer.train_alone)


def compare(run, device, reference):
    """On the CPU, two ranks use tutti while the other two use gloo."""
    group = dist.group.WORLD
    if device == "cpu":
        pairs = dist.new_group([0, 1]), dist.new_group([2, 3], backend="gloo")
        group = pairs[dist.get_rank() // 2]
    mine = run(DeviceMesh.from_group(group, device))
    every = [torch.empty_like(mine) for _ in range(SIZE)]
    dist.all_gather(every, mine)
    torch.testing.assert_close(every, [mine] * SIZE, rtol=0, atol=1e-5)
    if dist.get_rank() == 0:
        torch.testing.assert_close(mine, reference(), rtol=0, atol=1e-4)
    return mine


def test_ddp(rank, device):
    losses = compare(transformer.train_ddp, device, lambda: alone(device))
    assert losses[-1] < losses[0] / 2


def test_power_sgd_with_many_buckets(rank, device):
    model = transformer.Transformer().to(device)
    ddp = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05)
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)
    ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    mesh = DeviceMesh.from_group(dist.group.WORLD, device)
    # The hook would synchronize a CPU tensor's device as if it were a GPU.
    has_gpu = mock.patch("torch.cuda.is_available", lambda: device == "cuda")
    with has_gpu, mock.patch("transformer.STEPS", 12):
        losses = transformer.train(ddp, device, mesh)
    assert len(state.p_memory_dict) > 2 and losses[-1] < losses[0]
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    first = weights.clone()
    dist.broadcast(first, 0)
    same(weights, first)


def test_fsdp(rank, device):
    compare(transformer.train_fsdp, device, lambda: alone(device))


def test_fsdp_with_a_divide_factor(rank, device):
    def run(mesh):
        return transformer.train_fsdp(mesh, divide_by=2 * mesh.size())

    compare(run, device, lambda: alone(device, pace=0.5))


def test_tensor_parallel_inference(rank, device):
    compare(functools.partial(transformer.infer, device), device, lambda: transformer.infer(device))
