"""Trains a small model over Tutti with Hugging Face's Trainer, accelerate or Lightning.

torchrun --nproc-per-node 2 examples/torch_trainers.py hugging_face|accelerate|lightning
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import tutti  # noqa: F401
from torch.utils.data import DataLoader

ON_CPU = not torch.cuda.is_available()


class Model(torch.nn.Linear):
    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.mse_loss(super().forward(x), labels)}


def hugging_face(model: Model, data: list) -> None:
    from transformers import Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("tutti")  # before TrainingArguments, which would make a group
        arguments = TrainingArguments(folder, use_cpu=ON_CPU, learning_rate=0.1)
        Trainer(model, arguments, train_dataset=data).train()


def accelerate(model: Model, data: list) -> None:
    from accelerate import Accelerator

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    dist.init_process_group("tutti")  # before the Accelerator
    accelerator = Accelerator(cpu=ON_CPU)
    model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(data, 8))
    for batch in batches:
        optimizer.zero_grad()
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()


def lightning(model: Model, data: list) -> None:
    from lightning import LightningModule, Trainer
    from lightning.pytorch.strategies import DDPStrategy

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: dict) -> torch.Tensor:
            return self.model(**batch)["loss"]

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.1)

    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    nodes = int(os.environ["WORLD_SIZE"]) // devices
    strategy = DDPStrategy(process_group_backend="tutti")
    trainer = Trainer(
        strategy=strategy, devices=devices, num_nodes=nodes, max_epochs=1, barebones=True
    )
    trainer.fit(Module(), DataLoader(data, 8))


if __name__ == "__main__":
    torch.manual_seed(0)
    line = Model(2, 1)
    points = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(256, 2)]
    train = {each.__name__: each for each in (hugging_face, accelerate, lightning)}[sys.argv[1]]
    train(line, points)
    print(f"{dist.get_backend()}: the weights are {line.weight[0].tolist()}")
    dist.destroy_process_group()
