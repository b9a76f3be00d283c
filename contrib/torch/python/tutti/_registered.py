"""Registered CUDA memory: tensors that the other ranks' kernels can address, and MemPools."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from tutti import _C  # type: ignore[attr-defined]
from tutti._groups import default_group, required_backend


class _Memory:
    """What a tensor's storage keeps alive."""

    def __init__(self, gpu: torch.device, size: int) -> None:
        self.allocation = _C.Allocation(gpu.index, size)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.allocation.address, False),
            "version": 3,
        }


def registered_zeros(
    shape: Sequence[int], dtype: torch.dtype, group: dist.ProcessGroup | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Makes a tensor on the current GPU that all ranks of `group` can address. Collective.

    Returns it, and an int64 CUDA tensor with the address of each rank's, or 0 where two GPUs have
    no peer access. The addresses and the memory last until the group is destroyed.
    """
    gpu = torch.device("cuda", torch.cuda.current_device())
    backend = required_backend(group or default_group(), gpu)
    size = math.prod(shape) * dtype.itemsize
    if size <= 0:
        raise ValueError(f"Tutti: a registered tensor cannot have the shape {tuple(shape)}")
    memory = _Memory(gpu, size)
    tensor = torch.as_tensor(memory, device=gpu).zero_().view(dtype).view(*shape)
    torch.cuda.current_stream().synchronize()  # a peer may write it as soon as it is registered
    return tensor, torch.tensor(backend.share(memory.allocation), dtype=torch.int64, device=gpu)


@functools.cache
def _allocator() -> Any:
    functions = "tutti_torch_alloc", "tutti_torch_free"
    return torch.cuda.memory.CUDAPluggableAllocator(_C.__file__, *functions).allocator()


def _register_mem_pool(backend: Any, pool: torch.cuda.MemPool, symm: bool = False) -> None:
    """Registers the pool's memory that is not registered yet. Collective. `symm` has no effect."""
    gpu = torch.cuda.current_device()
    segments = [each["address"] for each in pool.snapshot() if each["device"] == gpu]
    backend.add_pool(gpu, pool.id, segments)


def _deregister_mem_pool(backend: Any, pool: torch.cuda.MemPool) -> None:
    """Collective."""
    backend.remove_pool(torch.cuda.current_device(), pool.id)


# These have the nccl backend's names.
_C.Backend.mem_allocator = property(lambda _: _allocator())
_C.Backend.register_mem_pool = _register_mem_pool
_C.Backend.deregister_mem_pool = _deregister_mem_pool
