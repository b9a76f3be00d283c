"""A test that takes `rank` runs on each of four processes, which tests share until one fails."""

import os

import pytest

os.environ["GLOO_SOCKET_IFNAME"] = "lo"

from ranks import GPUS, Ranks

NO_GPU = pytest.mark.skipif(not GPUS, reason="there is no GPU")
shared = []


@pytest.fixture
def rank():
    """Each process puts in its own."""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=NO_GPU)])
def cuda(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "rank" not in pyfuncitem.fixturenames:
        return None
    if not shared:
        shared.append(Ranks())
    names = pyfuncitem.obj.__code__.co_varnames[: pyfuncitem.obj.__code__.co_argcount]
    failures = shared[0].run(pyfuncitem.obj, **{name: pyfuncitem.funcargs[name] for name in names})
    if any(failures):
        shared.pop().close()
        pytest.fail("\n".join(filter(None, failures)), pytrace=False)
    return True


def pytest_sessionfinish():
    for ranks in shared:
        ranks.close()
