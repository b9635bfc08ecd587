"""A launch line, a batch script and a spec on a real GPU."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.command import argv, eventually, gpuprof
from tests.support.cuda import compiled, mpi_example
from tests.support.runs import Run, Summary, site, spec

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("nsys")]

WAYS = ("line", "script", "spec")


def start(way, command, nodes, ranks_per_node):
    """Returns the job's id. Its run folder is `run`."""
    if way == "spec":
        return Run(spec(command, nodes, ranks_per_node, resources={"gpus_per_node": 1}), site()).job_id()
    prefix = argv("profile", "--out", "run") if way == "line" else []
    sizes = f"--nodes={nodes} --ntasks-per-node={ranks_per_node} --gpus-per-node=1"
    Path("run.sbatch").write_text(f"#!/bin/bash\n#SBATCH {sizes}\nsrun --mpi=pmix {shlex.join([*prefix, *command])}\n")
    if way == "script":
        return Run("run.sbatch", site()).job_id()
    job = subprocess.check_output(["sbatch", "--parsable", "run.sbatch"], text=True).strip()
    eventually(Path("run/run.json").exists)
    return job


@pytest.mark.parametrize("way", WAYS)
def test_the_cuda_example_gives_its_exact_counts(cluster, way):
    start(way, [mpi_example()], 2, 2)

    summary = Summary(gpuprof("wait", "run", "--json").json)

    assert [(rank["host"], rank["kernel_count"]) for rank in summary["ranks"]] == [
        (host, 150) for host in ("n1", "n1", "n2", "n2")
    ]
    assert summary.verdicts == {"n1": "ok", "n2": "ok"}
    assert not summary.found("collector-inline")


def kernels_run():
    return int.from_bytes(Path("count").read_bytes(), sys.byteorder) if Path("count").exists() else 0


@pytest.mark.parametrize("kernel_us", [20, 2000])
@pytest.mark.parametrize("canceller", ["gpuprof", "scancel"])
@pytest.mark.parametrize("way", WAYS)
def test_a_program_that_is_still_launching_kernels_keeps_them_when_it_is_cancelled(
    start_cluster, way, canceller, kernel_us
):
    cluster = start_cluster(conf="KillWait=30")
    job = start(way, [compiled("busy"), str(kernel_us)], 1, 1)
    eventually(kernels_run, timeout=120)
    time.sleep(10)

    had_run = kernels_run()
    cluster.slurm("scancel", job) if canceller == "scancel" else gpuprof("cancel", "run")

    summary = Summary(gpuprof("wait", "run", "--json", expect=3).json)
    print(way, canceller, kernel_us, summary["ranks"][0]["kernel_count"], "of", had_run)
    assert summary["run"]["ending"] == "cancelled"
    assert summary["ranks"][0]["kernel_count"] >= 0.95 * had_run


@pytest.mark.parametrize("kernels", ["20", "2000", "100 20000"], ids=["short", "long", "a full queue"])
@pytest.mark.parametrize("way", WAYS)
def test_no_window_of_a_busy_program_loses_its_kernels(cluster, way, kernels):
    start(way, [compiled("busy"), *kernels.split()], 1, 1)
    eventually(kernels_run, timeout=120)

    for _ in range(3):
        now = Summary(gpuprof("snapshot", "run", "--duration", "2s", "--json").json)
        assert (now.states, now.found("trace-incomplete")) == (["profiled"], [])
        assert now["ranks"][0]["kernel_count"] >= 0.9 * now.count("cudaLaunchKernel", "api") > 50
    gpuprof("cancel", "run")
    gpuprof("wait", "run", expect=3)
