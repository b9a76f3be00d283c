"""The fused calls, against PyTorch's own RMSNorm, and tensors that peers can address."""

from importlib.util import find_spec

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import tutti
from ranks import CAN_SPIN, SIZE, same, sample, samples

EPS = 1e-5


def noise(seed, shape, dtype, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def problem(shape, dtype, device):
    """Each rank's input, their sum in rank order, a residual and a weight."""
    inputs = [noise(rank, shape, dtype, device) for rank in range(SIZE)]
    total = sum(each.float() for each in inputs).to(dtype)
    return inputs, total, noise(10, shape, dtype, device), noise(11, shape[-1:], dtype, device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_norm_is_pytorchs_and_a_row_alone_has_the_same_bits(rank, device, dtype):
    for shape in [(3, 4096), (2, 5, 77), (300, 2048)]:
        inputs, total, residual, weight = problem(shape, dtype, device)
        output, new_residual = tutti.all_reduce_rms_norm(inputs[rank], residual, weight, EPS)
        same(new_residual, total + residual)
        torch.testing.assert_close(output, F.rms_norm(total + residual, shape[-1:], weight, EPS))
        alone, _ = tutti.all_reduce_rms_norm(inputs[rank][-1], residual[-1], weight, EPS)
        same(alone, output[-1])


def test_a_reduce_scatter_gives_each_rank_its_rows(rank, device):
    inputs, _, residual, weight = problem((2 * SIZE, 3, 64), torch.bfloat16, device)
    whole = tutti.all_reduce_rms_norm(inputs[rank], residual, weight, EPS)
    parts = tutti.reduce_scatter_rms_norm(inputs[rank], residual.chunk(SIZE)[rank], weight, EPS)
    same(parts, [each.chunk(SIZE)[rank] for each in whole])


def test_fp8_is_the_output_over_its_scale(rank, device):
    inputs, _, residual, weight = problem((5, 1000), torch.bfloat16, device)
    arguments = inputs[rank], residual, weight, EPS
    output = tutti.all_reduce_rms_norm(*arguments)[0].float()
    static = torch.tensor(0.01, device=device)
    by_row, _, row_scales = tutti.all_reduce_rms_norm(*arguments, fp8_scale="rows")
    torch.testing.assert_close(row_scales, output.abs().amax(-1, keepdim=True) / 448)
    by_one, _ = tutti.all_reduce_rms_norm(*arguments, fp8_scale=static)
    for narrow, scale in [(by_row, row_scales), (by_one, static)]:
        expected = (output * scale.reciprocal()).clamp(-448, 448).to(torch.float8_e4m3fn)
        same(narrow.float(), expected.float())


def test_strided_empty_and_absent_tensors_work(rank, device):
    inputs, total, _, _ = problem((16, 8), torch.float32, device)
    output, new_residual = tutti.all_reduce_rms_norm(inputs[rank].T, None, None, EPS)
    same(new_residual, total.T)
    torch.testing.assert_close(output, F.rms_norm(total.T, [16], None, EPS))
    results = tutti.all_reduce_rms_norm(inputs[rank][:0], None, None, EPS, fp8_scale="rows")
    assert [each.shape for each in results] == [(0, 8), (0, 8), (0, 1)]


def test_a_sum_into_float32_is_never_rounded_to_16_bits(rank, device):
    inputs, _, _, _ = problem((1001,), torch.bfloat16, device)
    same(tutti.all_reduce_to_float32(inputs[rank]), sum(each.float() for each in inputs))


def test_bad_arguments_are_named_and_the_group_goes_on(rank, device):
    rows = sample(rank, device, (SIZE, 8))
    for words, call in {
        "residual has to be": lambda: tutti.all_reduce_rms_norm(rows, rows[0], None, EPS),
        "weight has to be": lambda: tutti.all_reduce_rms_norm(rows, None, rows[0].half(), EPS),
        "not torch.int32": lambda: tutti.all_reduce_rms_norm(rows.int(), None, None, EPS),
        "fp8_scale is": lambda: tutti.all_reduce_rms_norm(rows, None, None, EPS, fp8_scale=0.5),
        "epsilon is -1": lambda: tutti.all_reduce_rms_norm(rows, None, None, -1.0),
        "1 to 16384": lambda: tutti.all_reduce_rms_norm(rows.new_ones(20000), None, None, EPS),
        "no equal rows": lambda: tutti.reduce_scatter_rms_norm(rows[1:], None, None, EPS),
        "float16 or bfloat16": lambda: tutti.all_reduce_to_float32(rows),
    }.items():
        with pytest.raises((ValueError, dist.DistBackendError), match=words):
            call()
    same(tutti.all_reduce_rms_norm(rows, None, None, EPS)[1], sum(samples(device, (SIZE, 8))))


def end_of_layer(partial, residual, weight, group):
    hidden, residual = tutti.all_reduce_rms_norm(partial, residual, weight, eps=1e-5, group=group)
    return hidden * 2, residual


def test_torch_compile_takes_it_in_one_graph_at_any_batch_size(rank, device):
    group = dist.new_group()
    compiled = torch.compile(end_of_layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (2, 7):
        inputs, _, residual, weight = problem((rows, 64), torch.bfloat16, device)
        arguments = inputs[rank], residual, weight, group
        same(compiled(*arguments), end_of_layer(*arguments))
    dist.destroy_process_group(group)


def test_inductor_keeps_the_calls_in_order_whichever_results_a_rank_uses(rank, device):
    def layer(first, second, weight):
        tutti.all_reduce_to_float32(first)
        results = [tutti.reduce_scatter_rms_norm(x, None, weight, EPS)[1] for x in (first, second)]
        return results[rank % 2]

    inputs = [sample(rank, device, (SIZE, 8), torch.bfloat16) * factor for factor in (1, 2)]
    weight = torch.nn.Parameter(torch.ones_like(inputs[0][0]))
    mode = "reduce-overhead" if device == "cuda" else None
    compiled = torch.compile(layer, fullgraph=True, mode=mode)
    expected = layer(*inputs, weight)
    for _ in range(3):
        same(compiled(*inputs, weight), expected)


def test_a_cuda_graph_replays_it_on_new_input(rank, cuda):
    inputs, _, residual, weight = problem((4, 4096), torch.bfloat16, cuda)
    arguments = inputs[rank], residual, weight, None
    end_of_layer(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = end_of_layer(*arguments)
    for _ in range(3):
        inputs[rank].add_(rank)
        graph.replay()
        same(captured, end_of_layer(*arguments))


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
@pytest.mark.skipif(not CAN_SPIN, reason="ranks that share a GPU need MPS to register")
def test_a_triton_kernel_reads_the_peers_registered_tensors(rank, cuda):
    from peer_sum import peer_sum

    group = dist.new_group()
    mine, peers = tutti.registered_zeros((1024,), torch.float32, group)
    assert not mine.any() and peers[rank] == mine.data_ptr()
    mine.copy_(sample(rank, cuda, (1024,)))
    total = torch.empty_like(mine)
    dist.barrier(group)  # all ranks have written theirs
    peer_sum[(1,)](peers, total, RANKS=group.size(), COUNT=1024)
    dist.barrier(group)  # and are done with the others'
    same(total, sum(samples(cuda, (1024,))))
    dist.destroy_process_group(group)
    same(mine, sample(rank, cuda, (1024,)))
