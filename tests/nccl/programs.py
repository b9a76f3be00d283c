"""usage: torchrun --nproc-per-node N tests/nccl/programs.py NAME...

Programs that know nothing of Tutti, and check their own results. They need a GPU, which the ranks
may share. Run them under the drop-in, and as a control without it. A NAME is a function's below.
"""

import copy
import ctypes
import os
import socket
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANK_SUM = SIZE * (SIZE + 1) // 2
TIMEOUT = timedelta(seconds=float(os.environ.get("TUTTI_TEST_TIMEOUT", "60")))

CUDA, GPUS = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert CUDA.cuInit(0) == CUDA.cuDeviceGetCount(ctypes.byref(GPUS)) == 0
GPU = int(os.environ["LOCAL_RANK"]) % GPUS.value
os.environ["LOCAL_RANK"] = str(GPU)  # which the Trainer takes for its GPU


def pytorch():
    """PyTorch and its distributed package, with a group on the nccl backend."""
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        device = torch.device("cuda", GPU)
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device, timeout=TIMEOUT)
    return torch, dist


def layers(torch):
    """A model and a batch for each rank, which are the same on all ranks."""
    torch.manual_seed(0)
    blocks = [
        torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 64))
        for _ in range(SIZE)
    ]
    return torch.nn.Sequential(*blocks).cuda(), torch.randn(SIZE, 8, 64, device="cuda")


def train(torch, model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def expect_as_alone(torch, spread, whole_batch=False):
    """Trains a model that `spread` has distributed, and a copy of it in this process alone."""
    model, batches = layers(torch)
    alone = copy.deepcopy(model)
    train(torch, alone, batches)
    train(torch, spread(model), batches if whole_batch else batches[RANK])
    for mine, expected in zip(model.parameters(), alone.parameters(), strict=True):
        whole = mine.full_tensor() if hasattr(mine, "full_tensor") else mine
        torch.testing.assert_close(whole, expected)


def ddp():
    torch, _ = pytorch()
    expect_as_alone(torch, torch.nn.parallel.DistributedDataParallel)


def fsdp2():
    torch, _ = pytorch()
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        for each in [*model, model]:
            fully_shard(each)
        return model

    expect_as_alone(torch, shard)


def tensor_parallel():
    torch, dist = pytorch()
    from torch.distributed.tensor import parallel

    mesh = dist.init_device_mesh("cuda", (SIZE,))
    plan = {"*.0": parallel.ColwiseParallel(), "*.2": parallel.RowwiseParallel()}
    expect_as_alone(torch, lambda model: parallel.parallelize_module(model, mesh, plan), True)


def pipeline():
    torch, _ = pytorch()
    from torch.distributed import pipelining

    model, batch = layers(torch)
    alone, loss = copy.deepcopy(model), torch.nn.functional.mse_loss
    loss(alone(batch), -batch).backward()
    stage = pipelining.PipelineStage(model[RANK], RANK, SIZE, batch.device)
    schedule = pipelining.Schedule1F1B(stage, SIZE, loss_fn=loss)
    schedule.step(*([batch] if RANK == 0 else []), target=-batch if RANK == SIZE - 1 else None)
    for mine, expected in zip(model[RANK].parameters(), alone[RANK].parameters(), strict=True):
        torch.testing.assert_close(mine.grad, expected.grad)


def premul_sum():
    torch, dist = pytorch()
    for factor in (RANK + 1.0, torch.tensor([RANK + 1.0], device="cuda")):
        op, ones = dist._make_nccl_premul_sum(factor), torch.ones(SIZE * 1000, device="cuda")
        block = torch.empty(1000, device="cuda")
        dist.reduce_scatter_tensor(block, ones, op)
        dist.all_reduce(ones, op)
        assert (block == RANK_SUM).all() and (ones == RANK_SUM).all()


def graphs():
    """The group's first collective and first messages are captured."""
    torch, dist = pytorch()
    group, graph = dist.new_group(), torch.cuda.CUDAGraph()
    mine, total, passed = torch.zeros(3, SIZE, 100, device="cuda")
    with torch.cuda.graph(graph):
        total.copy_(mine)
        dist.all_reduce(total, group=group)
        dist.all_to_all(list(passed), list(mine), group=group)
    for step in (1, 2):
        mine.fill_(step * (RANK + 1))
        graph.replay()
        assert (total == step * RANK_SUM).all()
        assert passed[:, 0].tolist() == [step * (each + 1) for each in range(SIZE)]


def allocating_graph():
    """With PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync, the graph has memory nodes."""
    torch, dist = pytorch()
    mine, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(3):
            total = mine + 1
            dist.all_reduce(total)
            mine.copy_(total)
            del total
    graph.replay()
    assert (mine == SIZE + SIZE**2 + SIZE**3).all()


def groups():
    """Splits, and a communicator that does not block."""
    torch, dist = pytorch()
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = 0
    halves = [list(range(first, SIZE, 2)) for first in (0, 1)]
    for half in (
        dist.split_group(split_ranks=halves),
        dist.new_subgroups_by_enumeration(halves, pg_options=options)[0],
    ):
        value = torch.tensor([RANK], device="cuda")
        dist.all_reduce(value, group=half)
        assert value.item() == sum(halves[RANK % 2])
        dist.destroy_process_group(half)


CALLBACKS = []  # which have to outlive the pools


def nccl_allocator(torch):
    nccl, pointer, size = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p, ctypes.c_size_t

    @ctypes.CFUNCTYPE(pointer, size, ctypes.c_int, pointer)
    def allocate(count, _device, _stream):
        data = pointer()
        nccl.ncclMemAlloc(ctypes.byref(data), size(count))
        return data.value

    CALLBACKS.append(allocate)
    addresses = (ctypes.cast(each, pointer).value for each in (allocate, nccl.ncclMemFree))
    return torch._C._cuda_customAllocator(*addresses)


def windows():
    """Registers and frees in a loop. The GPU has to be free of other work, as its memory counts."""
    torch, dist = pytorch()
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    # PyTorch's own `mem_allocator` is the same, but refuses a GPU that has no multicast.
    allocator = nccl_allocator(torch)

    def use_a_window(count):
        pool = torch.cuda.MemPool(allocator)
        with torch.cuda.use_mem_pool(pool):
            values = torch.full((count,), RANK + 1.0, device="cuda")
        backend.register_mem_pool(pool, symm=True)
        dist.all_reduce(values)
        assert values.min() == values.max() == RANK_SUM
        backend.deregister_mem_pool(pool)
        del values, pool
        torch.cuda.empty_cache()
        dist.barrier()
        time.sleep(0.1)
        free = torch.cuda.mem_get_info()[0]
        dist.barrier()
        return free

    before = use_a_window(2**20)
    for _ in range(3):
        assert use_a_window(2**29) > before - 2**30


def trainer():
    import torch
    import transformers

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            tokens = (torch.arange(16) + index) % 32
            return {"input_ids": tokens, "labels": tokens}

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_embd=32, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=20, learning_rate=1e-2, ddp_backend="nccl", disable_tqdm=True
        )
        loss = transformers.Trainer(model, arguments, train_dataset=Rows()).train().training_loss
    digests = [None] * SIZE
    torch.distributed.all_gather_object(
        digests, sum(each.sum() for each in model.parameters()).item()
    )
    assert loss < 3 and len(set(digests)) == 1, (loss, digests)
    print(f"loss {loss:.6f}")


def passed_around(name, make, maker=0):
    """What `make` gives on rank `maker`, by way of a file, and a function that removes that."""
    job = f"{os.environ.get('TORCHELASTIC_RUN_ID')}-{os.environ['MASTER_PORT']}"
    path = Path(tempfile.gettempdir(), f"nccl-{job}-{name}")
    if RANK == maker:
        path.with_suffix(".new").write_bytes(bytes(make()))
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.001)
    return path.read_bytes(), path.unlink if RANK == maker else lambda: None


def cupy():
    import cupy as cp
    from cupy.cuda import nccl

    cp.cuda.Device(GPU).use()
    unique_id, forget = passed_around("cupy", nccl.get_unique_id)
    comm = nccl.NcclCommunicator(SIZE, unique_id, RANK)
    forget()
    values = cp.full(1000, RANK + 1, cp.float32)
    address = values.data.ptr
    comm.allReduce(address, address, values.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
    assert (values == RANK_SUM).all()
    comm.check_async_error()
    comm.destroy()


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def join_by_ctypes(nccl, name):
    """A communicator, and the seconds that it took once this rank had the id."""

    def new_id():
        made = UniqueId()
        assert nccl.ncclGetUniqueId(ctypes.byref(made)) == 0
        return made

    unique_id, forget = passed_around(name, new_id)
    unique_id, comm, start = UniqueId.from_buffer_copy(unique_id), ctypes.c_void_p(), time.time()
    assert nccl.ncclCommInitRank(ctypes.byref(comm), SIZE, unique_id, RANK) == 0
    forget()
    return comm, time.time() - start


def by_ctypes():
    """As vLLM calls NCCL: loaded by name, and captured on PyTorch's stream."""
    import torch

    nccl, pointer = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p
    torch.cuda.set_device(GPU)
    values, graph = torch.zeros(4096, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    comm, _ = join_by_ctypes(nccl, "ctypes")
    with torch.cuda.graph(graph):
        data, stream = pointer(values.data_ptr()), pointer(torch.cuda.current_stream().cuda_stream)
        assert nccl.ncclAllReduce(data, data, ctypes.c_size_t(4096), 9, 0, comm, stream) == 0
    values.fill_(RANK + 1)
    graph.replay()
    assert (values == RANK_SUM).all()
    del graph
    assert nccl.ncclCommDestroy(comm) == 0


def suspend_and_simulate():
    """Both go to the real library, which has to be 2.29.7 or later."""
    import torch

    class SimInfo(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_size_t),
            ("magic", ctypes.c_uint),
            ("version", ctypes.c_uint),
            ("microseconds", ctypes.c_float),
        )

    nccl, version, is_suspended = ctypes.CDLL("libnccl.so.2"), ctypes.c_int(), ctypes.c_uint64()
    torch.cuda.set_device(GPU)
    values = torch.full((4096,), RANK + 1.0, device="cuda")
    data = ctypes.c_void_p(values.data_ptr())
    comm, _ = join_by_ctypes(nccl, "suspend")
    add_up = (data, data, ctypes.c_size_t(4096), 7, 0, comm, None)
    assert nccl.ncclGetVersion(ctypes.byref(version)) == 0
    info = SimInfo(ctypes.sizeof(SimInfo), 0x74685283, version.value, -1)
    assert nccl.ncclGroupStart() == nccl.ncclAllReduce(*add_up) == 0
    assert nccl.ncclGroupSimulateEnd(ctypes.byref(info)) == 0 and info.microseconds > 0
    assert (values == RANK + 1).all()
    statistic = (comm, 1, ctypes.byref(is_suspended))
    assert nccl.ncclCommSuspend(comm, 1) == nccl.ncclCommMemStats(*statistic) == 0
    assert is_suspended.value == 1
    assert nccl.ncclCommResume(comm) == nccl.ncclCommMemStats(*statistic) == 0
    assert is_suspended.value == 0
    assert nccl.ncclAllReduce(*add_up) == 0 and (values == RANK_SUM).all()
    assert nccl.ncclCommDestroy(comm) == 0


def init_all():
    """As llama.cpp calls NCCL: one thread drives all ranks. Each process has four of its own."""
    import torch

    nccl, pointer = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p
    gpus, comms = (ctypes.c_int * 4)(*(each % GPUS.value for each in range(4))), (pointer * 4)()
    values = [torch.full((4096,), each + 1.0, device=gpu) for each, gpu in enumerate(gpus)]
    streams = [torch.cuda.Stream(gpu) for gpu in gpus]
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
    assert nccl.ncclCommInitAll(comms, 4, gpus) == nccl.ncclGroupStart() == 0
    for comm, each, stream in zip(map(pointer, comms), values, streams, strict=True):
        data, stream = pointer(each.data_ptr()), pointer(stream.cuda_stream)
        assert nccl.ncclAllReduce(data, data, ctypes.c_size_t(4096), 7, 0, comm, stream) == 0
    assert nccl.ncclGroupEnd() == 0
    for stream in streams:
        stream.synchronize()
    assert all((each == 10).all() for each in values)
    assert not any(nccl.ncclCommDestroy(pointer(each)) for each in comms)


def set_up():
    """Prints the time and GPU memory that a process's first communicator takes, and its second."""
    nccl, context = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert CUDA.cuDevicePrimaryCtxRetain(ctypes.byref(context), GPU) == 0
    assert CUDA.cuCtxSetCurrent(context) == 0

    def free_mib(step):
        """Once all ranks have come."""
        marks = [passed_around(f"{step}-{each}", bytes, each)[1] for each in range(SIZE)]
        time.sleep(0.05)
        assert CUDA.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        time.sleep(0.05)
        marks[RANK]()
        return free.value / 2**20

    comms, before = [], free_mib("start")
    for which in ("first", "second"):
        comm, seconds = join_by_ctypes(nccl, which)
        after = free_mib(which)
        if RANK == 0:
            each = (before - after) / -(-SIZE // GPUS.value)
            print(f"{which} communicator: {seconds:.3f} s, {each:.0f} MiB a rank")
        comms, before = [*comms, comm], after
    assert not any(nccl.ncclCommDestroy(each) for each in comms)


def jax_psum():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import numpy as np

    def free_address():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return f"127.0.0.1:{probe.getsockname()[1]}".encode()

    address, forget = passed_around("jax", free_address)
    address = address.decode()
    jax.distributed.initialize(
        address, SIZE, RANK, local_device_ids=[GPU], coordinator_bind_address=address
    )
    forget()
    total = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(np.full((1, 1000), RANK + 1.0))
    assert (np.asarray(total.addressable_data(0)) == RANK_SUM).all()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        if RANK == 0:
            print("passed", name, flush=True)
    if (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
        distributed.destroy_process_group()
