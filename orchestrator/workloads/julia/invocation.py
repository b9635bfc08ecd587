"""Finding julia in a command line, and the options that decide what it loads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.spec.job import Workload
from orchestrator.spec.values import expand_path

_JULIA = re.compile(r"julia(-debug|-?\d+(\.\d+)*)?")
_WRAPPERS = {
    *("nsys", "ncu", "compute-sanitizer", "srun", "mpirun", "mpiexec", "mpiexecjl", "ibrun"),
    *("env", "time", "timeout", "nice", "stdbuf", "numactl", "taskset"),
}
_NAMES_OUTPUT = {"-o", "--output", "--export", "--session", "--session-new", "-J", "--job-name"}
_SHAPE_THE_SESSION = {"-e", "--eval", "-E", "--print", "-L", "--load", "-p", "--procs", "--machine-file"}
_TAKE_A_VALUE = _SHAPE_THE_SESSION | {
    *("-t", "--threads", "--gcthreads", "-J", "--sysimage", "-C", "--cpu-target", "-H", "--home", "--color"),
    *("--check-bounds", "--inline", "--compile", "--compiled-modules", "--pkgimages", "--startup-file"),
    *("--history-file", "--banner", "--depwarn", "--heap-size-hint", "--min-optlevel", "--math-mode"),
}


@dataclass(frozen=True)
class Invocation:
    """How a command starts Julia, without what it then runs."""

    program: tuple[str, ...]
    """The executable, and juliaup's `+channel`."""
    options: tuple[str, ...] = ()
    """Caches depend on these, so precompilation needs the same as the ranks."""

    @property
    def project(self) -> str | None:
        given = [word.partition("=")[2] or "@." for word in self.options if re.match(r"--project(=|$)", word)]
        return given[-1] if given else None

    def running(self, *arguments: str) -> list[str]:
        return [*self.program, *self.options, "--startup-file=no", *arguments]


def program_name(word: str) -> str:
    return re.split(r"[/\\]", word)[-1].removesuffix(".exe")


def position(command: Sequence[str]) -> int | None:
    """Where julia is, if the command starts it directly or through a profiler, a launcher or the like."""
    searched = command if command and program_name(command[0]) in _WRAPPERS else command[:1]
    for index, word in enumerate(searched):
        is_value = "=" in word or (index > 0 and command[index - 1] in _NAMES_OUTPUT)
        if _JULIA.fullmatch(program_name(word)) and not is_value:
            return index
    return None


def assignments(command: Sequence[str]) -> dict[str, str]:
    """The variables that `env A=1 julia` sets."""
    before = command[: position(command) or 0]
    return dict(word.split("=", 1) for word in before if re.match(r"[A-Za-z_]\w*=", word))


def reassigned(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """The command with new values for those variables that it sets itself, and would otherwise undo."""
    start = position(command) or 0
    own = {f"{name}={old}": f"{name}={variables.get(name, old)}" for name, old in assignments(command).items()}
    return [*(own.get(word, word) for word in command[:start]), *command[start:]]


def parse(command: Sequence[str]) -> Invocation:
    """A command that hides julia, such as a shell script, is taken to start the one on PATH."""
    if (start := position(command)) is None:
        return Invocation(("julia",))
    end = start + 1 + any(word.startswith("+") for word in command[start + 1 : start + 2])
    options: list[str] = []
    words = iter(command[end:])
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if not word.startswith("-") or name in ("-", "--", "-m", "--module"):
            break
        value = [next(words, "")] if word in _TAKE_A_VALUE else []
        if name not in {*_SHAPE_THE_SESSION, "-i", "--interactive", "-v", "--version", "-h", "--help"}:
            options += [word, *value]
    return Invocation(tuple(command[start:end]), tuple(options))


def command_of(workload: Workload, env: Mapping[str, str]) -> list[str]:
    """The ranks' command, with `~` and `$NAME` in its paths expanded from `env`."""
    if workload.command:
        program, *arguments = workload.command
        return [
            expand_path(program, env) if program.startswith(("~", "$")) else program,
            *arguments,
            *workload.args,
        ]
    options = {
        "project": workload.project and expand_path(workload.project, env),
        "threads": workload.threads,
        "sysimage": workload.sysimage and expand_path(workload.sysimage, env),
    }
    if workload.script:
        script = expand_path(workload.script, env)
        source = ["--", script] if script.startswith("-") else [script]
    else:
        source = ["-e", workload.expression or "", *(["--"] if workload.args else [])]
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    return [*_executable(workload, env), *flags, *source, *workload.args]


def _executable(workload: Workload, env: Mapping[str, str]) -> list[str]:
    if workload.julia.startswith("+"):
        return ["julia", workload.julia]
    julia = expand_path(workload.julia, env)
    inside = Path(workload.workdir, julia, "bin", "julia")
    return [str(inside) if "/" in julia and inside.is_file() else julia]
