"""What `make demo` runs: the quick start on this machine and, without a GPU, a recorded run as well."""

import json
import shlex
import subprocess
import sys

from orchestrator.errors import ExitCode

RECORDED = "tests/data/captures/broken-node"
GPUPROF = [sys.executable, "-m", "orchestrator"]


def shown(*arguments):
    print(f"\n$ gpuprof {shlex.join(arguments)}", flush=True)
    return subprocess.call([*GPUPROF, *arguments])


def with_a_fit_nsys(expected, *arguments):
    """The nsys at hand may be too old for this driver, or for the recorded reports."""
    code = shown(*arguments)
    if code != expected and code in (ExitCode.FAILED, ExitCode.UNHEALTHY) and not shown("nsys", "install"):
        code = shown(*arguments)
    if code != expected:
        sys.exit(code or 1)


def main():
    if code := shown("nsys", "install", "--if-missing"):
        sys.exit(code)
    with_a_fit_nsys(ExitCode.OK, "submit", "jobs/quickstart/job.yaml", "--site", "local", "--wait")
    if not json.loads(subprocess.check_output([*GPUPROF, "show", "latest", "--json"]))["kernels"]:
        print("\nThere is no GPU here, so that run had no kernels. The next is RECORDED: it ran on an H200, as")
        print("three nodes of which one had an nsys too old for the driver.")
        with_a_fit_nsys(ExitCode.UNHEALTHY, "merge", RECORDED, "--out", "gpuprof-runs/recorded")
    print('\nNext: "source .venv/bin/activate", then "gpuprof init -- YOUR_PROGRAM". See docs/profiling.md.')


if __name__ == "__main__":
    main()
