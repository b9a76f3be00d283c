"""Finds Tutti's backend in a process group."""

from typing import Any

import torch
import torch.distributed as dist

from tutti import _C  # type: ignore[attr-defined]


def default_group() -> dist.ProcessGroup:
    return dist.distributed_c10d._get_default_group()


def backend_of(group: dist.ProcessGroup, device: torch.device) -> Any:
    """None if it is another library's."""
    backend = group._get_backend(device)
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG
    return backend if isinstance(backend, _C.Backend) else None


def backends_of(group: dist.ProcessGroup) -> list[Any]:
    """Those that are Tutti's."""
    return [each for device in group._device_types if (each := backend_of(group, device))]


def group_named(name: str) -> dist.ProcessGroup:
    """A custom op takes its group by name."""
    return dist.distributed_c10d._resolve_process_group(name) if name else default_group()


def name_of(group: dist.ProcessGroup | None) -> str:
    return "" if group is None else group.group_name


def required_backend(group: dist.ProcessGroup, device: torch.device) -> Any:
    backend = backend_of(group, device)
    if backend is None:
        raise ValueError(f'Tutti: the group\'s backend for {device.type} tensors is not "tutti"')
    return backend
