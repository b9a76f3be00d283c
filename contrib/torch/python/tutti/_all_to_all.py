"""all_to_all_single with split sizes that stay on the GPU, as a mixture of experts has them."""

import math

import torch
import torch.distributed as dist
from torch import Tensor
from torch.library import EffectType

from tutti._groups import default_group, group_named, name_of, required_backend


def _check(output: Tensor, source: Tensor, splits: tuple[Tensor, Tensor], ranks: int) -> None:
    rows = [(each.dtype, each.device, each.shape[1:]) for each in (output, source)]
    if rows[0] != rows[1] or 0 in (output.dim(), source.dim()) or not output.is_contiguous():
        raise ValueError(
            "Tutti: the output has to be contiguous, with rows of the input's shape, type and device"
        )
    for each in splits:
        fits = isinstance(each, Tensor) and (each.shape, each.device) == ((ranks,), source.device)
        if not fits or each.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"Tutti: split sizes are a tensor of {ranks} int32 or int64 on {source.device}"
            )


def _by_way_of_the_host(
    output: Tensor, source: Tensor, splits: tuple[Tensor, Tensor], group: dist.ProcessGroup
) -> None:
    if source.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "Tutti: this group's transport needs split sizes on the host, so it cannot be captured"
        )
    received, sent = (each.tolist() for each in splits)
    if min(received + sent) < 0 or sum(received) > len(output) or sum(sent) > len(source):
        raise ValueError(
            f"Tutti: split sizes {received} and {sent} do not fit {len(output)} and {len(source)} rows"
        )
    output, source = output.detach()[: sum(received)], source.detach()[: sum(sent)]
    dist.all_to_all_single(output, source, received, sent, group)


def _run(
    output: Tensor, source: Tensor, splits: tuple[Tensor, Tensor], group: dist.ProcessGroup
) -> None:
    backend = required_backend(group, source.device)
    if output.is_conj() or output.is_neg():
        raise ValueError("Tutti: the output cannot be a conjugated or negated view")
    if source.is_cuda:
        source = source.resolve_conj().resolve_neg().contiguous()
        row_bytes = math.prod(source.shape[1:]) * source.itemsize
        received, sent = (each.long() * row_bytes for each in splits)
        buffers = [(each.data_ptr(), each.nbytes, "uint8") for each in (source, output)]
        if backend.run_alltoallv(
            source.get_device(), *buffers, sent.data_ptr(), received.data_ptr()
        ):
            return
    _by_way_of_the_host(output, source, splits, group)


# For torch.compile, which keeps the order only of ops that write no argument.
@torch.library.custom_op("tutti::all_to_all_single", mutates_args=())
def _into_copy(
    output: Tensor, source: Tensor, received: Tensor, sent: Tensor, group: str
) -> Tensor:
    result = output.clone(memory_format=torch.contiguous_format)
    _run(result, source, (received, sent), group_named(group))
    return result


_into_copy.register_fake(lambda output, *_: output.new_empty(output.shape))
_into_copy.register_effect(EffectType.ORDERED)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Tensor,
    input_split_sizes: Tensor,
    group: dist.ProcessGroup | None = None,
) -> None:
    """As torch.distributed's, with split sizes that are tensors on the device of the others.

    The host does not wait for them, and a graph reads them at each replay. The two tensors may have
    more rows than the sizes add up to; the rest of `output` stays as it is. It has no gradient.
    """
    splits = output_split_sizes, input_split_sizes
    _check(output, input, splits, dist.get_world_size(group))
    if torch.compiler.is_compiling():
        output = output.detach()
        output.copy_(_into_copy(output, input.detach(), *splits, name_of(group)))
    else:
        _run(output, input, splits, group or default_group())
