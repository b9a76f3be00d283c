"""Extends the functions of torch.distributed that know only PyTorch's own backends.

For a group without a tutti backend, each does what it did.
"""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from tutti._groups import backend_of, backends_of, default_group


def name_default_backend(group: dist.ProcessGroup | None) -> None:
    """Under "cpu:gloo,cuda:tutti" PyTorch names none, and then warns that it cannot find it."""
    if group is not None and group._get_backend_name() == "undefined":
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)


def _set_pg_timeout(
    original: Any, timeout: timedelta, group: dist.ProcessGroup | None = None
) -> None:
    target = group or default_group()
    if not isinstance(target, dist.ProcessGroup) or not backends_of(target):
        return original(timeout, group)
    for device in target._device_types:
        (backend_of(target, device) or target._get_backend(device)).set_timeout(timeout)
    return None


def _get_sequence_number_for_group(original: Any, group: dist.ProcessGroup) -> int:
    backends = backends_of(group) if group._get_backend_name() == "custom" else []
    return backends[0]._get_sequence_number_for_group() if backends else original(group)


def _create_shrunk_process_group(original: Any, backend: Any, *rest: Any) -> dist.ProcessGroup:
    """PyTorch gives the new group one type of device."""
    group = original(backend, *rest)
    if backends_of(group):
        types = dist.ProcessGroup.BackendType
        has_cuda = torch.device("cuda") in group._device_types
        missing, registered_as = ("cpu", types.NCCL) if has_cuda else ("cuda", types.GLOO)
        group._register_backend(torch.device(missing), registered_as, backend)
    return group


def _wrap(owner: Any, extension: Any) -> None:
    name = extension.__name__
    original = getattr(owner, name)

    @functools.wraps(original)
    def extended(*arguments: Any, **named: Any) -> Any:
        return extension(original, *arguments, **named)

    setattr(owner, name, extended)


def extend() -> None:
    _wrap(c10d, _set_pg_timeout)
    _wrap(c10d, _create_shrunk_process_group)
    _wrap(dist.ProcessGroup, _get_sequence_number_for_group)
