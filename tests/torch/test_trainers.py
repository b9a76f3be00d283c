"""The manual's recipes for training frameworks. With gloo in Tutti's place, each is its own control."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLE = (Path(__file__).parents[2] / "examples/torch_trainers.py").read_text()
PACKAGES = {"hugging_face": "transformers", "accelerate": "accelerate", "lightning": "lightning"}


def start_ranks(recipe, backend):
    """As torchrun would on two nodes, so that the ranks may share a GPU."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", EXAMPLE.replace('"tutti"', f'"{backend}"'), recipe]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "TORCHELASTIC_RUN_ID": "test"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "HF_HUB_OFFLINE": "1"}
    places = [os.environ | shared | {"RANK": rank, "GROUP_RANK": rank} for rank in "01"]
    return [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for env in places]


@pytest.mark.parametrize("recipe", PACKAGES)
def test_a_recipe_trains_as_with_gloo(recipe):
    if not find_spec(PACKAGES[recipe]):
        pytest.skip(f"{PACKAGES[recipe]} is not installed")
    ranks = start_ranks(recipe, "tutti") + start_ranks(recipe, "gloo")
    try:
        printed = [each.communicate(timeout=300)[0] for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert [each.returncode for each in ranks] == [0] * 4
    backends, weights = zip(
        *(each.splitlines()[-1].split(": the weights are ") for each in printed)
    )
    assert backends == ("tutti", "tutti", "gloo", "gloo")
    assert len(set(weights)) == 1  # a sum of two has one order
    assert all(abs(float(each) - 1) < 0.2 for each in weights[0].strip("[]").split(","))
