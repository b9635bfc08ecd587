"""Interactive profilers on a real GPU."""

import shutil

import pytest

from tests.support import ROOT
from tests.support.command import argv, gpuprof
from tests.support.julia import julia
from tests.support.runs import Summary
from tests.support.terminal import terminal

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("nsys")]

RUN_THE_EXAMPLE = f'push!(ARGS, "24"); include("{ROOT}/jobs/julia/axpy.jl"); 6 * 7000'


@pytest.fixture
def repl():
    return [shutil.which("julia") or julia(), "--history-file=no"]


def test_nsys_records_the_kernels_of_a_launched_repl(repl, tmp_path):
    env = {"TMPDIR": str(tmp_path), "TERM": "dumb"}
    with terminal(argv("exec", "--", "nsys", "launch", "--session-new=repl", "--trace=cuda", *repl), env) as shell:
        shell.read_until("julia>")
        gpuprof("exec", "--", "nsys", "start", "--session=repl", "--sample=none", "--cpuctxsw=none", "-o", "r", env=env)
        shell.type(RUN_THE_EXAMPLE, "42000")
        gpuprof("exec", "--", "nsys", "stop", "--session=repl", env=env)

    summary = Summary(gpuprof("merge", "r.nsys-rep", "--json").json)
    assert [summary.count(name, "kernels") for name in ("fill", "axpy")] == [1, 24]


def test_ncu_attaches_to_a_launched_repl(repl):
    with terminal(argv("exec", "--", "ncu", "--mode=launch", *repl), {"TERM": "dumb"}) as shell:
        shell.read_until("julia>")
        shell.type(f"{RUN_THE_EXAMPLE}; exit()", "Waiting for profiler to attach")
        options = ["--hostname=127.0.0.1", "--clock-control=none", "--section=LaunchStats", "--launch-count=3"]
        attached = gpuprof("exec", "--", "ncu", "--mode=attach", *options)

    assert [attached.out.count(f'Profiling "{name}"') for name in ("fill", "axpy")] == [1, 2]
