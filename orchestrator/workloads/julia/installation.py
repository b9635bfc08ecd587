"""Asking the Julia that will run about itself. Its path says little, since it may be juliaup's launcher."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environment import process
from orchestrator.errors import GpuprofError
from orchestrator.workloads.julia.invocation import Invocation

_TIMEOUT_S = 60.0
_MARK = "gpuprof-answer"
_QUESTION = f'foreach(println, ("\\n{_MARK}", VERSION, abspath(Sys.BINDIR, Base.LIBDIR, "julia"), Base.load_path()...))'


class NoAnswerError(GpuprofError):
    """Julia is absent, or does not start."""


@dataclass(frozen=True)
class Installation:
    version: str
    library_dir: str
    load_path: tuple[Path, ...]
    """The project files and folders from which it loads packages, the first one first."""


def ask(julia: Invocation, env: Mapping[str, str], cwd: Path, container: Sequence[str]) -> Installation:
    project = [f"--project={julia.project}"] if julia.project else []
    question = [*julia.program, *project, "--startup-file=no", "--compile=min", "-O0", "-e", _QUESTION]

    def run(*prefix: str) -> process.Result:
        return process.run([*container, *prefix, *question], timeout_s=_TIMEOUT_S, env=env, cwd=cwd)

    result = run()
    if result.exit_code not in (0, None, process.NOT_FOUND) and sys.platform == "linux":
        # The clash that the answer is to cure can itself keep Julia from starting.
        result = run("env", "-u", "LD_LIBRARY_PATH")
    answer = result.stdout.rpartition(_MARK)[2].strip().splitlines()
    if not result.ok or _MARK not in result.stdout or len(answer) < 2:
        reason = f"no answer in {_TIMEOUT_S:g} s" if result.timed_out else result.output[:300]
        raise NoAnswerError(f'"{" ".join(julia.program)}" does not start as Julia: {reason or "no output"}')
    return Installation(answer[0], answer[1], tuple(map(Path, answer[2:])))


def library_path(env: Mapping[str, str], container: Sequence[str]) -> str:
    """The LD_LIBRARY_PATH that Julia would otherwise get. A container sets its own."""
    if not container:
        return env.get("LD_LIBRARY_PATH", "")
    return process.run([*container, "printenv", "LD_LIBRARY_PATH"], timeout_s=_TIMEOUT_S, env=env).stdout.strip()
