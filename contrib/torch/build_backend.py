"""scikit-build-core, which fetches a PyTorch to compile against only where none is installed."""

from typing import Any

from find_torch import find_torch
from scikit_build_core import build
from scikit_build_core.build import *


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    torch = [] if find_torch() else ["torch>=2.11"]
    return build.get_requires_for_build_wheel(config_settings) + torch
