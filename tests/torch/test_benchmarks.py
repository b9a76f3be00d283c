"""contrib/torch's benchmark.py and decode.py: what they compute, and that their checks see a fault."""

import dataclasses
from unittest import mock

import allreducers
import benchmark
import decode
import pytest
import timing
import torch
from ranks import SIZE

SHAPE = decode.Shape(
    layers=2, hidden=64, heads=8, kv_heads=4, intermediate=96, vocabulary=40, context=5
)
ONE_SHORT_ROUND = mock.patch.multiple(timing, ROUNDS=1, ROUND_SECONDS=0)


def start():
    run = timing.Run("cpu")
    return run, allreducers.make_allreducers(run, 4096, decode.DTYPE)


def leave_out_the_sum(way):
    return dataclasses.replace(way, all_reduce=lambda tensor: tensor)


def test_a_sharded_step_is_that_of_one_process(rank):
    run, ways = start()
    tokens = torch.tensor([3, 17])
    sharded = decode.Model(SHAPE, 2, "cpu", rank, SIZE).step(tokens, ways[0])
    whole = decode.Model(SHAPE, 2, "cpu", 0, 1).step(tokens, leave_out_the_sum(ways[-1]))
    assert run.largest(decode.difference(sharded, whole.chunk(SIZE, 1)[rank])) < decode.TOLERANCE


def test_decode_names_a_library_whose_logits_differ(rank):
    run, ways = start()
    model = decode.Model(SHAPE, 2, "cpu", rank, SIZE)
    with ONE_SHORT_ROUND:
        times, _ = decode.time_steps(run, model, 2, ways)
        assert list(times) == ["tutti", "tutti-unfused", "gloo"]
        with pytest.raises(SystemExit, match="gloo's logits differ from tutti's"):
            decode.time_steps(run, model, 2, [ways[0], leave_out_the_sum(ways[-1])])


def test_the_benchmark_names_a_wrong_result(rank):
    run, ways = start()
    with ONE_SHORT_ROUND:
        for name in benchmark.CALLS:
            assert {"tutti", "gloo"} <= set(benchmark.time_call(run, name, 96, ways, graph=False))
        for name in ["allreduce", "allreduce_norm"]:
            with pytest.raises(SystemExit, match=f"{name} of 192 B by gloo gave a wrong result"):
                benchmark.time_call(run, name, 96, [leave_out_the_sum(ways[-1])], graph=False)
