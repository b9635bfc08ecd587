import shutil
import subprocess

import pytest

from tests.support import ROOT, require, tools


@pytest.fixture(scope="session")
def ranges(tmp_path_factory):
    """The path of tests/support/ranges.c, compiled."""
    require(shutil.which("mpicc"), "Open MPI", "install openmpi-bin and libopenmpi-dev")
    program = tmp_path_factory.mktemp("ranges") / "ranges"
    headers = tools.nsys().parent / "nvtx" / "include"
    subprocess.run(["mpicc", "-O1", f"-I{headers}", ROOT / "tests/support/ranges.c", "-o", program, "-ldl"], check=True)
    return str(program)
