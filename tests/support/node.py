"""The programs from npm that `make test` installs."""

import os
import shutil
from pathlib import Path

import pytest

NODE = Path(__file__).parents[1] / "node"


def require_node():
    if not (shutil.which("node") and (NODE / "node_modules").exists()) and not os.environ.get("CI"):
        pytest.skip("needs Node.js, with which `make test` installs the server")
