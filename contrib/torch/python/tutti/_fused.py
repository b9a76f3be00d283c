"""Fused calls, as custom ops that torch.compile and CUDA graphs accept."""

from typing import Literal, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch.library import EffectType

from tutti._groups import group_named, name_of, required_backend

_TYPES = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
    torch.float8_e4m3fn: "float8_e4m3",
}
_ONE_SCALE, _ROW_SCALES = "one", "rows"

Scale: TypeAlias = Tensor | Literal["rows"] | None


def _run(group: str, scatters: bool, source: Tensor, output: Tensor, norm: object) -> None:
    buffers = [(each.data_ptr(), each.numel(), _TYPES[each.dtype]) for each in (source, output)]
    backend = required_backend(group_named(group), source.device)
    backend.run_fused(scatters, source.get_device(), *buffers, norm)


def _check_like(name: str, given: Tensor | None, like: Tensor, shape: torch.Size) -> None:
    wanted = like.dtype, like.device, shape
    if given is None or (given.dtype, given.device, given.shape) == wanted:
        return
    raise ValueError(
        f"Tutti: {name} has to be {like.dtype} of shape {tuple(shape)} on {like.device}, "
        f"and is {given.dtype} of shape {tuple(given.shape)} on {given.device}"
    )


def _results_for(
    source: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    scale: Tensor | None,
    eps: float,
    fp8: str,
    parts: int,
    group: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Checks the arguments, and makes the results. An allreduce has 0 `parts`."""
    if source.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise ValueError(f"Tutti: a norm takes float16, bfloat16 or float32, not {source.dtype}")
    ranks = max(parts, 1)
    if source.dim() < (2 if parts else 1) or source.shape[0] % ranks != 0:
        raise ValueError(f"Tutti: the shape {tuple(source.shape)} has no equal rows for each rank")
    new_residual = source.new_empty(source.shape[0] // ranks, *source.shape[1:])
    output = torch.empty_like(new_residual, dtype=torch.float8_e4m3fn if fp8 else source.dtype)
    scales_shape = (*output.shape[:-1], 1) if fp8 == _ROW_SCALES else (0,)
    row_scales = source.new_empty(scales_shape, dtype=torch.float32)
    _check_like("residual", residual, source, output.shape)
    _check_like("weight", weight, source, output.shape[-1:])
    if scale is not None:
        _check_like("fp8_scale", scale.flatten(), row_scales, torch.Size([1]))
    return output, new_residual, row_scales


@torch.library.custom_op("tutti::reduce_rms_norm", mutates_args=())
def _reduce_rms_norm(
    source: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    scale: Tensor | None,
    eps: float,
    fp8: str,
    parts: int,
    group: str,
) -> tuple[Tensor, Tensor, Tensor]:
    results = _results_for(source, residual, weight, scale, eps, fp8, parts, group)
    output, new_residual, row_scales = results
    if output.numel() == 0:  # it has no address for its scales either
        output, scale = new_residual, None
    given = [weight, residual, new_residual, scale, row_scales]
    dense = [None if each is None else each.contiguous() for each in given]
    addresses = [0 if each is None or each.numel() == 0 else each.data_ptr() for each in dense]
    _run(group, parts > 0, source.contiguous(), output, (source.shape[-1], eps, addresses))
    return results


_reduce_rms_norm.register_fake(_results_for)
# Or a compiler would drop a call whose result one rank does not use, and reorder the others.
_reduce_rms_norm.register_effect(EffectType.ORDERED)


def _wide_result_for(source: Tensor, group: str) -> Tensor:
    if source.dtype not in (torch.float16, torch.bfloat16):
        raise ValueError(f"Tutti: the input has to be float16 or bfloat16, not {source.dtype}")
    return source.new_empty(source.shape, dtype=torch.float32)


@torch.library.custom_op("tutti::all_reduce_to_float32", mutates_args=())
def _all_reduce_to_float32(source: Tensor, group: str) -> Tensor:
    output = _wide_result_for(source, group)
    _run(group, False, source.contiguous(), output, None)
    return output


_all_reduce_to_float32.register_fake(_wide_result_for)
_all_reduce_to_float32.register_effect(EffectType.ORDERED)


def _rms_norm(
    source: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float,
    fp8_scale: Scale,
    scatters: bool,
    group: dist.ProcessGroup | None,
) -> tuple[Tensor, ...]:
    scale = fp8_scale if isinstance(fp8_scale, Tensor) else None
    if scale is None and fp8_scale not in (None, _ROW_SCALES):
        raise ValueError(f'Tutti: fp8_scale is a tensor, "rows" or None, not {fp8_scale!r}')
    fp8 = "" if fp8_scale is None else _ROW_SCALES if scale is None else _ONE_SCALE
    given = source, residual, weight, scale
    tensors = [None if each is None else each.detach() for each in given]
    parts = dist.get_world_size(group) if scatters else 0  # a cached graph's shapes depend on it
    results = _reduce_rms_norm(*tensors, eps, fp8, parts, name_of(group))
    return results if fp8 == _ROW_SCALES else results[:2]


def all_reduce_rms_norm(
    tensor: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float,
    *,
    fp8_scale: Scale = None,
    group: dist.ProcessGroup | None = None,
) -> tuple[Tensor, ...]:
    """Sums `tensor` over the ranks, adds `residual`, and applies RMSNorm to the last dimension.

    Returns the output and the new residual. With `fp8_scale` the output is float8_e4m3fn, divided
    by that float32 tensor of one element. With "rows", each row has its own scale, and those are a
    third result. It has no gradient.
    """
    return _rms_norm(tensor, residual, weight, eps, fp8_scale, False, group)


def reduce_scatter_rms_norm(
    tensor: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float,
    *,
    fp8_scale: Scale = None,
    group: dist.ProcessGroup | None = None,
) -> tuple[Tensor, ...]:
    """As `all_reduce_rms_norm`, for this rank's part of the first dimension."""
    return _rms_norm(tensor, residual, weight, eps, fp8_scale, True, group)


def all_reduce_to_float32(tensor: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """Returns the float32 sum over the ranks of a float16 or bfloat16 tensor. It has no gradient."""
    return _all_reduce_to_float32(tensor.detach(), name_of(group))
