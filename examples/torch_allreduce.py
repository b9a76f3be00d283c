"""An allreduce through torch.distributed, on the GPUs if there are any.

torchrun --nproc-per-node 2 examples/torch_allreduce.py
"""

import os

import torch
import torch.distributed as dist
import tutti

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())

dist.init_process_group("tutti")  # or "cpu:gloo,cuda:tutti"
tensor = torch.full((4,), dist.get_rank() + 1.0, device=device)
dist.all_reduce(tensor)

if device == "cuda":
    torch.cuda.synchronize()
tutti.check()  # raises if one of the default group's calls has failed

if dist.get_rank() == 0:
    print(tensor.tolist())
dist.destroy_process_group()
