"""The ways to sum a tensor over the ranks that benchmark.py and decode.py compare."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory
import tutti
from timing import Run
from torch import Tensor

EPS = 1e-5
# Its kernels take up to this many SMs a rank, and hang unless those of all ranks fit at once.
SYMMETRIC_MEMORY_SMS = 24


def plain_add_norm(
    sums: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    new_residual = sums + residual
    return torch.rms_norm(new_residual, weight.shape, weight, eps), new_residual


@dataclass
class Allreducer:
    name: str
    memory: Tensor  # flat; where this library is best served with its input
    all_reduce: Callable[[Tensor], Tensor]  # it may overwrite its input
    group: dist.ProcessGroup
    fuses: bool = False

    def input(self, *shape: int) -> Tensor:
        return self.memory[: math.prod(shape)].view(shape)

    def reduce_norm(self, partial: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        """Returns the norm's output and the new residual."""
        if self.fuses:
            return tutti.all_reduce_rms_norm(partial, residual, weight, EPS, group=self.group)
        if not partial.is_cuda:
            return plain_add_norm(self.all_reduce(partial), residual, weight, EPS)
        from add_norm_kernel import add_norm  # only PyTorch for GPUs comes with Triton

        return add_norm(self.all_reduce(partial), residual, weight, EPS)


def by_backend(name: str, memory: Tensor, group: dist.ProcessGroup, fuses: bool) -> Allreducer:
    def all_reduce(tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=group)
        return tensor

    return Allreducer(name, memory, all_reduce, group, fuses)


def by_symmetric_memory(run: Run, like: Tensor) -> list[Allreducer]:
    sms = torch.cuda.get_device_properties().multi_processor_count
    if run.ranks_on_a_gpu * SYMMETRIC_MEMORY_SMS > sms:
        run.say(f"# symmetric memory is skipped: {run.ranks_on_a_gpu} ranks on a GPU would hang")
        return []
    memory = symmetric_memory.empty(like.numel(), dtype=like.dtype, device=like.device)
    symmetric_memory.rendezvous(memory, run.peer)
    ops, group = torch.ops.symm_mem, run.peer.group_name
    return [
        Allreducer(name, memory, lambda tensor, op=op: op(tensor, "sum", group), run.peer)  # type: ignore[misc]
        for name, op in [
            ("symm-one-shot", ops.one_shot_all_reduce),
            ("symm-two-shot", ops.two_shot_all_reduce_),
        ]
    ]


def make_allreducers(run: Run, elements: int, dtype: torch.dtype) -> list[Allreducer]:
    """Tutti with its defaults is first. Collective."""
    plain = torch.zeros(elements, dtype=dtype, device=run.device)
    ours = [
        by_backend("tutti", plain, run.tutti, fuses=True),
        by_backend("tutti-unfused", plain, run.tutti, fuses=False),
    ]
    peer = by_backend(dist.get_backend(run.peer), plain, run.peer, fuses=False)
    if not plain.is_cuda:
        return [*ours, peer]
    try:
        registered, _ = tutti.registered_zeros([elements], dtype, run.tutti)
        ours.append(by_backend("tutti-registered", registered, run.tutti, fuses=True))
    except dist.DistBackendError as error:  # on all ranks, as where they time-slice a GPU
        run.say(f"# tutti-registered is skipped: {error}")
    return [*ours, peer, *by_symmetric_memory(run, plain)]
