"""A Julia program, with the fixes that it needs under a profiler."""

import re
from pathlib import Path

from orchestrator.spec.job import Workload
from orchestrator.workloads.base import Context, Launch
from orchestrator.workloads.julia import checks, fixes, invocation
from orchestrator.workloads.julia.facts import gather

_PREPARE = Path(__file__).with_name("prepare.jl")


def runs(workload: Workload) -> bool:
    return workload.kind == "julia" or invocation.position(workload.command) is not None


def describe(context: Context) -> Launch:
    command = _command(context)
    facts = gather(context, command)
    changes = fixes.changes(facts)
    env = {name: value for change in changes.values() for name, value in change.env.items()}
    command = invocation.reassigned(command, env)
    # A container may not see gpuprof's files.
    prepare = ["-e", _PREPARE.read_text(encoding="utf-8")] if context.site.container else [str(_PREPARE)]
    variables = [f"{name}={value}" for name, value in invocation.assignments(command).items()]
    prefix = ["env", *variables] if variables else []
    return Launch(
        command=command,
        env=env,
        nsys_options=[option for change in changes.values() for option in change.nsys_options],
        prepare=[*prefix, *facts.julia.running(*prepare)] if "julia-precompile" in changes else [],
        trial=[] if facts.problem else [*prefix, *facts.julia.running("-e", "exit()")],
        fixes=[change.as_fix(name) for name, change in changes.items()],
        findings=checks.findings(facts),
    )


def _command(context: Context) -> list[str]:
    workload = context.job.workload
    env = context.env
    if context.dry_run:  # A variable may be set on compute nodes only.
        paths = (workload.script, workload.project, workload.sysimage, workload.julia, *workload.command[:1])
        env = {name: f"${name}" for path in paths for name in re.findall(r"\$\{?(\w+)", path or "")} | dict(
            env
        )
    return invocation.command_of(workload, env)
