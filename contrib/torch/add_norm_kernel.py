"""A residual add and RMSNorm in one Triton kernel, as an inference engine runs after an allreduce."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _one_row(  # type: ignore[no-untyped-def]
    sums, residual, weight, output, new_residual, eps, LENGTH: tl.constexpr, BLOCK: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    inside = column < LENGTH
    at = tl.program_id(0).to(tl.int64) * LENGTH + column
    row = tl.load(sums + at, inside, 0) + tl.load(residual + at, inside, 0)
    tl.store(new_residual + at, row, inside)
    wide = row.to(tl.float32)
    factor = tl.rsqrt(tl.sum(wide * wide) / LENGTH + eps)
    tl.store(output + at, wide * tl.load(weight + column, inside, 0) * factor, inside)


def add_norm(sums: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Returns the output and the new residual, for dense CUDA tensors of rows."""
    output, new_residual = torch.empty_like(residual), torch.empty_like(residual)
    rows, length = sums.shape
    block = triton.next_power_of_2(length)
    warps = min(max(block // 256, 1), 16)
    _one_row[(rows,)](
        sums, residual, weight, output, new_residual, eps, length, block, num_warps=warps
    )
    return output, new_residual
