import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support import ROOT, require, tools
from tests.support import cluster as clusters

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """Keep each test from the user's runs, sites and cluster, and from other tests."""
    for name in list(os.environ):
        if name.startswith(("GPUPROF_", "SLURM_", "SBATCH_")) and not name.startswith("GPUPROF_TEST"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GPUPROF_HOME", str(tmp_path / "gpuprof-home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def nsys(monkeypatch):
    """The path of a real nsys, which gpuprof is told to use."""
    path = tools.nsys()
    monkeypatch.setenv("GPUPROF_NSYS", str(path))
    return path


@pytest.fixture
def start_cluster(tmp_path_factory, monkeypatch):
    """Start a cluster for this test alone, so that it can break nodes. That takes about a second."""
    with ExitStack() as stack:

        def start(accounting=False, conf=""):
            cluster = stack.enter_context(clusters.running(tmp_path_factory.mktemp("slurm"), accounting, conf))
            for name, value in cluster.env.items():
                monkeypatch.setenv(name, value)
            return cluster

        yield start


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture(scope="session")
def ranges(tmp_path_factory):
    """The path of tests/support/ranges.c, compiled."""
    require(shutil.which("mpicc"), "Open MPI", "install openmpi-bin and libopenmpi-dev")
    program = tmp_path_factory.mktemp("ranges") / "ranges"
    headers = tools.nsys().parent / "nvtx" / "include"
    subprocess.run(["mpicc", "-O1", f"-I{headers}", ROOT / "tests/support/ranges.c", "-o", program, "-ldl"], check=True)
    return str(program)
