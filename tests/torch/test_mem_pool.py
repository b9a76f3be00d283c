"""A MemPool of registered memory, made as under the nccl backend."""

import ctypes
import gc

import pytest
import torch
import torch.distributed as dist
from ranks import CAN_SPIN, SIZE, same, sample, samples

SHAPE = (4 << 20,)


def check_sum(rank, tensor, group):
    tensor.copy_(sample(rank, "cuda", tensor.shape))
    dist.all_reduce(tensor, group=group)
    same(tensor, sum(samples("cuda", tensor.shape)))


def test_a_pool_may_grow_and_differ_between_ranks(rank, cuda):
    group = dist.new_group()
    backend = group._get_backend(torch.device("cuda"))
    pool = torch.cuda.MemPool(backend.mem_allocator)
    with torch.cuda.use_mem_pool(pool):
        gradients = torch.empty(SHAPE, device="cuda")
    backend.register_mem_pool(pool)
    check_sum(rank, gradients, group)
    with torch.cuda.use_mem_pool(pool):
        more = [torch.empty(SHAPE, device="cuda") for _ in range(1 + rank)]
    check_sum(rank, more[-1], group)
    backend.register_mem_pool(pool, symm=True)
    for tensor in gradients, more[0], more[-1][1024:]:
        check_sum(rank, tensor, group)
    backend.deregister_mem_pool(pool)
    check_sum(rank, gradients, group)
    with pytest.raises(ValueError, match="not registered"):
        backend.deregister_mem_pool(pool)
    dist.destroy_process_group(group)


@pytest.mark.skipif(not CAN_SPIN, reason="ranks that share a GPU need MPS to register")
def test_registered_memory_outlasts_its_pool_and_goes_with_the_group(rank, cuda):
    group = dist.new_group()
    backend = group._get_backend(torch.device("cuda"))
    pool = torch.cuda.MemPool(backend.mem_allocator)
    with torch.cuda.use_mem_pool(pool):
        address = torch.empty(SHAPE, device="cuda").data_ptr()
    backend.register_mem_pool(pool)
    del pool
    gc.collect()
    torch.cuda.empty_cache()
    assert is_on_a_gpu(address)
    check_sum(rank, torch.empty(SHAPE, device="cuda"), group)
    dist.destroy_process_group(group)
    assert not is_on_a_gpu(address)


def is_on_a_gpu(address):
    cuda_memory = 2
    return ctypes.CDLL("libtutti.so.0").tutti_memory_of(ctypes.c_void_p(address)) == cuda_memory


def test_another_allocators_pool_and_too_much_memory_are_refused(rank, cuda):
    backend, pool = dist.group.WORLD._get_backend(torch.device("cuda")), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        torch.empty(SIZE, device="cuda")
    with pytest.raises(ValueError, match="mem_allocator"):
        backend.register_mem_pool(pool)
    pool = torch.cuda.MemPool(backend.mem_allocator)
    with torch.cuda.use_mem_pool(pool), pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, device="cuda")
