"""Times a tensor-parallel decode step of a Llama-shaped model, with each way to allreduce.

    torchrun --nproc-per-node 4 contrib/torch/decode.py

The default shape is that of Llama 3 8B, with random weights in bfloat16. A step takes one token of
each sequence to this rank's share of the logits, from a CUDA graph. Each layer has two allreduces,
each followed by a residual and RMSNorm: one fused op for Tutti, and two kernels for the others. A
figure is microseconds a step, with its ratio to Tutti's.
"""

import argparse
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import torch
from allreducers import EPS, Allreducer, make_allreducers
from timing import Call, Run, captured
from torch import Tensor
from torch.nn import functional

DTYPE = torch.bfloat16
# The libraries round their sums differently, and each layer carries that on.
TOLERANCE = 0.05


@dataclass
class Shape:
    layers: int = 32
    hidden: int = 4096
    heads: int = 32
    kv_heads: int = 8
    intermediate: int = 14336
    vocabulary: int = 128256
    context: int = 512  # tokens in each sequence, with the new one


@dataclass
class Layer:
    qkv: Tensor
    attention_output: Tensor
    gate_and_up: Tensor
    down: Tensor
    norms: Tensor  # the weights of those that follow the attention and the MLP
    cache: Tensor  # keys and values, by sequence, head and token


class Model:
    """One rank's shard. The whole is the same for any number of ranks."""

    def __init__(self, shape: Shape, batch: int, device: str, rank: int, ranks: int) -> None:
        self.shape, self.head = shape, shape.hidden // shape.heads
        self.heads, self.kv_heads = shape.heads // ranks, shape.kv_heads // ranks
        hidden, kv = shape.hidden, shape.kv_heads * self.head
        generator = torch.Generator(device).manual_seed(0)

        def draw(*size: int) -> Tensor:
            return torch.randn(size, generator=generator, dtype=DTYPE, device=device)

        def shard(outputs: int, inputs: int, dim: int) -> Tensor:
            return (draw(outputs, inputs).chunk(ranks, dim)[rank] / inputs**0.5).contiguous()

        def layer() -> Layer:
            cache = draw(2, batch, shape.kv_heads, shape.context, self.head)
            return Layer(
                qkv=torch.cat([shard(outputs, hidden, 0) for outputs in (hidden, kv, kv)]),
                attention_output=shard(hidden, hidden, 1),
                gate_and_up=torch.cat([shard(shape.intermediate, hidden, 0) for _ in range(2)]),
                down=shard(hidden, shape.intermediate, 1),
                norms=1 + draw(2, hidden) / 8,
                cache=cache.chunk(ranks, 2)[rank].clone(),
            )

        self.embedding = draw(shape.vocabulary, hidden)
        self.layers = [layer() for _ in range(shape.layers)]
        self.logits = shard(shape.vocabulary, hidden, 0)
        angles = (shape.context - 1) / 500000 ** (torch.arange(0, self.head, 2) / self.head)
        self.rotation = torch.polar(torch.ones_like(angles), angles).to(device)

    def attend(self, layer: Layer, hidden: Tensor) -> Tensor:
        batch = len(hidden)
        qkv = functional.linear(hidden, layer.qkv).view(batch, -1, self.head)
        turned = qkv[:, : -self.kv_heads]  # RoPE, on queries and keys
        pairs = torch.view_as_complex(turned.float().unflatten(-1, (-1, 2)))
        turned.copy_(torch.view_as_real(pairs * self.rotation).flatten(-2))
        cache = layer.cache[:, :batch]
        cache[..., -1, :] = qkv[:, self.heads :].unflatten(1, (2, -1)).transpose(0, 1)
        queries = qkv[:, : self.heads].unflatten(1, (self.kv_heads, -1))  # those that share a key
        return functional.scaled_dot_product_attention(queries, *cache).reshape(batch, -1)

    def step(self, tokens: Tensor, way: Allreducer) -> Tensor:
        residual = self.embedding[tokens]
        hidden = torch.rms_norm(residual, [self.shape.hidden], eps=EPS)
        partial_sums = way.input(*hidden.shape)
        for layer in self.layers:
            torch.mm(self.attend(layer, hidden), layer.attention_output.T, out=partial_sums)
            hidden, residual = way.reduce_norm(partial_sums, residual, layer.norms[0])
            gate, up = functional.linear(hidden, layer.gate_and_up).chunk(2, -1)
            torch.mm(functional.silu(gate) * up, layer.down.T, out=partial_sums)
            hidden, residual = way.reduce_norm(partial_sums, residual, layer.norms[1])
        return functional.linear(hidden, self.logits)


def difference(logits: Tensor, reference: Tensor) -> float:
    """Relative, in the sequence where it is largest. NaN counts as infinite."""
    relative = (logits - reference).float().norm(dim=1) / reference.float().norm(dim=1)
    return relative.nan_to_num(torch.inf).max().item()


def time_steps(
    run: Run, model: Model, batch: int, ways: list[Allreducer]
) -> tuple[dict[str, float], float]:
    """Returns the times, and the largest difference of any library's logits from Tutti's."""
    tokens = torch.zeros(batch, dtype=torch.int64, device=run.device)
    steps: dict[str, Call] = {way.name: partial(model.step, tokens, way) for way in ways}
    logits = {}
    if run.device == "cuda":
        for name, step in steps.items():
            steps[name], logits[name] = captured(step)
    tokens += torch.arange(1, batch + 1).to(tokens) % model.shape.vocabulary  # after the capture
    times = run.measure(steps)
    logits = logits or {name: step() for name, step in steps.items()}
    apart = {name: run.largest(difference(each, logits["tutti"])) for name, each in logits.items()}
    for name, each in apart.items():
        if each > TOLERANCE:
            raise SystemExit(f"at batch {batch}, {name}'s logits differ from tutti's by {each:.1%}")
    return times, max(apart.values())


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batches", nargs="+", type=positive, default=[1, 8, 32])
    for each in fields(Shape):
        flag = "--" + each.name.replace("_", "-")
        parser.add_argument(flag, type=positive, default=each.default, help="(%(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a results file")
    options = parser.parse_args()
    shape = Shape(**{each.name: getattr(options, each.name) for each in fields(Shape)})
    if shape.hidden % (2 * shape.heads) or shape.heads % shape.kv_heads:
        parser.error("--hidden is a multiple of twice --heads, and that of --kv-heads")

    run = Run(options.device)
    if any(each % run.size for each in (shape.kv_heads, shape.intermediate, shape.vocabulary)):
        parser.error(f"{run.size} ranks have to divide --kv-heads, --intermediate and --vocabulary")
    model = Model(shape, max(options.batches), run.device, run.rank, run.size)
    ways = make_allreducers(run, max(options.batches) * shape.hidden, DTYPE)
    worst = 0.0
    for batch in options.batches:
        times, apart = time_steps(run, model, batch, ways)
        size = batch * shape.hidden * DTYPE.itemsize
        run.report(f"batch {batch}", times, collective="decode", bytes=size, **vars(shape))
        worst = max(worst, apart)
    run.say(f"\nAll logits are within {worst:.1%} of Tutti's.")
    run.finish(options.json)


if __name__ == "__main__":
    main()
