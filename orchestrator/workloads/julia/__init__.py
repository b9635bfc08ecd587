"""A Julia program, with the fixes that it needs under a profiler."""

from pathlib import Path

from orchestrator.spec.job import Workload
from orchestrator.spec.values import variables_in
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
    # A container may see neither gpuprof's files nor the variables outside it.
    prepare = ["-e", _PREPARE.read_text(encoding="utf-8")] if context.site.container else [str(_PREPARE)]
    own = (env if context.site.container else {}) | invocation.assignments(command)
    prefix = ["env", *(f"{name}={value}" for name, value in own.items())] if own else []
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
        env = {name: f"${name}" for path in paths for name in variables_in(path or "")} | dict(env)
    return invocation.command_of(workload, env)
