"""Trains a small transformer under DDP and FSDP2, and runs it tensor-parallel from a CUDA graph.

Each result is compared with that of one process. The number of ranks has to divide 8.

    torchrun --nproc-per-node 4 contrib/torch/transformer.py [--device cpu] [--backend gloo]
"""

import argparse
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
import tutti
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

WORDS, LENGTH, BATCH, WIDTH, HEAD, STEPS = 32, 8, 8, 64, 8, 50


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.before_attention, self.before_up = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        normal = self.before_attention(x)
        heads = (
            layer(normal).unflatten(-1, (-1, HEAD)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.before_up(x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(Block(), Block())
        self.out = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out(self.blocks(self.words(tokens) + self.places))


def batch(step: int, device: str) -> Tensor:
    """Rows that count up in strides of 1 to 3."""
    seed = torch.Generator().manual_seed(step)
    starts = torch.randint(WORDS, (BATCH, 1), generator=seed)
    strides = torch.randint(1, 4, (BATCH, 1), generator=seed)
    return ((starts + strides * torch.arange(LENGTH + 1)) % WORDS).to(device)


def train(model: nn.Module, device: str, mesh: DeviceMesh | None, pace: float = 1) -> Tensor:
    """Gives each step's loss over the whole batch. Unlike Adam, SGD shows a wrong gradient scale."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05 * pace, momentum=0.5)
    losses = []
    for step in range(STEPS):
        rows = batch(step, device)
        if mesh:
            rows = rows.chunk(mesh.size())[mesh.get_local_rank()]
        loss = functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    mean = torch.stack(losses)
    if mesh:
        mean /= mesh.size()
        dist.all_reduce(mean, group=mesh.get_group())
    return mean


def train_alone(device: str, pace: float = 1) -> Tensor:
    return train(Transformer().to(device), device, None, pace)


def train_ddp(mesh: DeviceMesh) -> Tensor:
    model = Transformer().to(mesh.device_type)
    ddp = nn.parallel.DistributedDataParallel(
        model, process_group=mesh.get_group(), bucket_cap_mb=0.2
    )
    return train(ddp, mesh.device_type, mesh)


def train_fsdp(mesh: DeviceMesh, divide_by: float | None = None) -> Tensor:
    model = Transformer().to(mesh.device_type)
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh)
        if divide_by:
            module.set_gradient_divide_factor(divide_by)
        # gloo has no PREMUL_SUM.
        module.set_force_sum_reduction_for_comms(dist.get_backend(mesh.get_group()) == "gloo")
    return train(model, mesh.device_type, mesh)


def from_graph(model: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    tokens, graph = example.clone(), torch.cuda.CUDAGraph()
    model(tokens)
    with torch.cuda.graph(graph):
        logits = model(tokens)

    def replay(given: Tensor) -> Tensor:
        tokens.copy_(given)
        graph.replay()
        return logits.clone()

    return replay


@torch.no_grad()
def infer(device: str, mesh: DeviceMesh | None = None) -> Tensor:
    """Gives the logits for ten batches. With a mesh it is tensor-parallel, and on a GPU a graph."""
    model = Transformer().to(device)
    batches = [batch(step, device)[:, :-1] for step in range(10)]
    if mesh:
        plan = {f"blocks.*.{name}": ColwiseParallel() for name in ("query", "key", "value", "up")}
        plan |= {f"blocks.*.{name}": RowwiseParallel() for name in ("mix", "down")}
        parallelize_module(model, mesh, plan)
    forward = from_graph(model, batches[0]) if mesh and device == "cuda" else model
    return torch.stack([forward(tokens) for tokens in batches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backend", default="tutti")
    options = parser.parse_args()
    device = options.device
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(options.backend)
    mesh = init_device_mesh(device, (dist.get_world_size(),))

    def compare(name: str, result: Tensor, alone: Tensor) -> None:
        tutti.check()
        torch.testing.assert_close(result, alone, rtol=0, atol=1e-4)
        if dist.get_rank() == 0:
            loss = f"loss {result[0]:.4f} to {result[-1]:.4f}, " if result.dim() == 1 else ""
            print(f"{name}: {loss}within {(result - alone).abs().max():.1e} of one process")

    alone = train_alone(device)
    compare("DDP", train_ddp(mesh), alone)
    compare("FSDP2", train_fsdp(mesh), alone)
    compare("FSDP2, divide factor", train_fsdp(mesh, 2 * mesh.size()), train_alone(device, 0.5))
    compare("tensor-parallel", infer(device, mesh), infer(device))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
