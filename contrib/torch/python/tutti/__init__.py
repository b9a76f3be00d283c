"""Tutti as a torch.distributed backend.

import tutti
torch.distributed.init_process_group("tutti")
"""

import atexit
import json
import os
import sys
from importlib import metadata
from typing import Any

import torch
import torch.distributed as dist

from tutti._built import TORCH_VERSION

if metadata.version("torch").partition("+")[0] != TORCH_VERSION.partition("+")[0]:
    raise ImportError(
        f"this tutti was compiled for PyTorch {TORCH_VERSION}, not {metadata.version('torch')}; "
        "build it again, with pip install --force-reinstall --no-deps --no-cache-dir"
    )

from tutti import _C, _c10d  # type: ignore[attr-defined]
from tutti._all_to_all import all_to_all_single
from tutti._fused import all_reduce_rms_norm, all_reduce_to_float32, reduce_scatter_rms_norm
from tutti._groups import backends_of, default_group, required_backend
from tutti._registered import registered_zeros

__all__ = [
    "Options",
    "all_reduce_rms_norm",
    "all_reduce_to_float32",
    "all_to_all_single",
    "check",
    "dump_trace",
    "reduce_scatter_rms_norm",
    "register",
    "registered_zeros",
    "stragglers",
]
__version__: str = _C.version
Options = _C.Options


def check(group: dist.ProcessGroup | None = None) -> None:
    """Raises the error that has failed `group`, if any. Never waits.

    A call on a CUDA tensor or in a graph has returned before it can fail. With
    TUTTI_TORCH_ON_ERROR=raise every later call raises its error, and so does this.
    """
    for backend in backends_of(group or default_group()):
        backend.check()


def stragglers(
    group: dist.ProcessGroup | None = None, device: torch.device | str | None = None
) -> dict[str, Any]:
    """Returns how often each rank of `group` came last, and what that has cost the others.

    It covers the calls on tensors of `device`: by default CUDA's, if this process has used CUDA.
    No other rank has to call this. It takes a fifth of a second.
    """
    kind = torch.device(device or ("cuda" if torch.cuda.is_initialized() else "cpu"))
    backend = required_backend(group or default_group(), kind)
    report: dict[str, Any] = json.loads(backend.stragglers(kind.type == "cuda"))
    return report


def dump_trace(*, with_stacks: bool = True, only_active: bool = False) -> bytes:
    """Returns the flight recorder's entries of this process, as the pickle that torchfrtrace reads."""
    return _C.dump_trace(with_stacks, only_active)


def _ends_process() -> bool:
    """Whether a failed CUDA call ends the process."""
    given = os.environ.get("TUTTI_TORCH_ON_ERROR", "").strip() or "terminate"
    if given.lower() not in ("terminate", "raise"):
        raise ValueError(f'TUTTI_TORCH_ON_ERROR: "{given}" is neither "terminate" nor "raise"')
    return given.lower() == "terminate"


def _max_sms(options: Any) -> int:
    """Programs that were written for the nccl backend pass its options."""
    if isinstance(options, Options):
        return options.max_sms
    return max(getattr(getattr(options, "config", None), "max_ctas", 0), 0)


def _create(given: Any, options: object) -> Any:
    # Later versions of PyTorch hand these two over.
    caller = sys._getframe(1).f_locals
    description = getattr(given, "group_desc", None) or caller.get("group_desc", "")
    _c10d.name_default_backend(getattr(given, "process_group", None) or caller.get("pg"))
    return _C.Backend(
        given.store,
        given.group_rank,
        given.global_ranks_in_group or range(given.group_size),
        given.group_id,
        description,
        given.timeout,
        _max_sms(options),
        _ends_process(),
    )


def register() -> None:
    """Makes the backend known, as importing this package does."""
    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])


@atexit.register
def _at_exit() -> None:
    _C.stop(hasattr(sys, "last_value"))  # which an uncaught exception sets


register()
_c10d.extend()
