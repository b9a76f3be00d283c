"""Prints the version and folder of the PyTorch that the package will be used with."""

import subprocess
import sys

PROBE = """
import importlib.metadata, importlib.util
print(importlib.metadata.version("torch"), *importlib.util.find_spec("torch").submodule_search_locations, sep=";")
"""


def find_torch() -> str | None:
    # pip hides the installed packages from a build by PYTHON* variables, which -E ignores.
    for flags in [], ["-E"]:
        command = [sys.executable, *flags, "-c", PROBE]
        found = subprocess.run(command, capture_output=True, text=True, check=False)
        if found.returncode == 0:
            return found.stdout.strip()
    return None


if __name__ == "__main__":
    print(find_torch() or sys.exit("PyTorch is not installed"))
