"""A workload for nightly tests: NVTX ranges that last as long as the file `pace` says."""

from pathlib import Path

from tests.support.runs import spec

_PROGRAM = """
import pathlib, sys, time, nvtx
with nvtx.annotate("step"):
    time.sleep(float(pathlib.Path(sys.argv[1]).read_text()))
"""
NOTIFY = {"command": 'echo "$GPUPROF_EVENT $GPUPROF_NAME" >> news; cat >> news'}


def bench(**more):
    """Write its spec in the current folder."""
    Path("bench.py").write_text(_PROGRAM)
    set_pace(0.02)
    command = ["$GPUPROF_PYTHON", "bench.py", Path("pace").absolute()]
    return spec(command, name="bench", health={"canary": False, "mpi_check": False}, **more)


def set_pace(seconds):
    Path("pace").write_text(str(seconds))
