"""A run on one screen, however many ranks it has, and each of its tables alone."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.errors import ExitCode, UsageError, did_you_mean
from orchestrator.node_lists import node_list
from orchestrator.output.document import Chapter, Document, Paragraph, in_groups, untitled
from orchestrator.output.document.tables import DataTable, Tone
from orchestrator.output.views import findings, nodes
from orchestrator.output.views.run import advice, counters, phases, recording, stacks, tables, telemetry
from orchestrator.output.views.run.waits import collectives_table
from orchestrator.records.run import RunInfo
from orchestrator.records.summary import Summary
from orchestrator.records.units import duration
from orchestrator.text import clipped, counted

TOP = 8
TOP_OF_ONE_TABLE = 30
_MOST_FINDINGS = 5
_MOST_LAUNCHES = 5
_MOST_ADVICE = 3
_MOST_NCCL_KERNELS = 3

_ENDINGS = {
    "completed": "The workload completed",
    "failed": "The workload failed",
    "not-started": "The workload never started",
    "time-limit": "The run was stopped at its time limit",
    "timeout": "The workload was stopped at its timeout",
    "preempted": "The job was pre-empted",
    "cancelled": "The run was cancelled",
    "lost": "The job lost a node or was killed",
}
_FOR_EACH_GPU: dict[str, Callable[[tables.RunOrGpu], DataTable[Any]]] = {
    "kernels": lambda source: tables.kernels(source, "compute"),
    "nccl": lambda source: tables.kernels(source, "nccl"),
    "memory": tables.memory,
    "api": tables.cuda_calls,
    "nvtx": tables.ranges,
    "mpi": tables.mpi_calls,
}
_FOR_THE_RUN: dict[str, Callable[[Summary, int | None], DataTable[Any]]] = {
    "steps": lambda summary, top: advice.steps_table(summary),
    "phases": lambda summary, top: phases.phases_table(summary),
    "path": lambda summary, top: phases.path_table(summary),
    "time": lambda summary, top: advice.time_table(summary, every_place=top is None).first(top),
    "waits": lambda summary, top: advice.waits_table(summary).first(top),
    "collectives": lambda summary, top: collectives_table(summary).first(top),
    "stacks": lambda summary, top: stacks.table(summary).first(top),
    "efficiency": lambda summary, top: advice.efficiency_table(summary),
    "gpus": tables.gpus,
    "telemetry": lambda summary, top: telemetry.table(summary).first(top),
    "ranks": lambda summary, top: tables.ranks(summary).first(top),
    "nodes": lambda summary, top: nodes.nodes_table(summary.nodes, summary.findings).first(top),
    "imbalance": lambda summary, top: tables.imbalance(summary).first(top),
    "windows": lambda summary, top: recording.windows_table(summary).first(top),
    "metrics": lambda summary, top: tables.metrics(summary).first(top),
}
_FROM_THE_ADVICE = ("advice", "steps", "phases", "path", "time", "waits", "stacks", "collectives", "efficiency")


def overview(summary: Summary, top: int | None = TOP, each_gpu: bool = False) -> Document:
    """The verdict, the advice, the top kernels, the GPUs and the findings. With `top=None` nothing is left out."""
    verdict, tone = _verdict(summary)
    run = _run_argument(summary)
    # A run without kernels is shown by what it does have.
    rows = (
        {"kernels": top, "nccl": top and min(top, _MOST_NCCL_KERNELS)} if summary.kernels else {"nvtx": top, "mpi": top}
    )
    listed = [titled for name, most in rows.items() for titled in _for_gpus(summary, name, most, each_gpu)]
    return Document(
        title=summary.name,
        verdict=verdict,
        tone=tone,
        lead=[Paragraph(line) for line in (*_extent(summary), *(_about_the_run(summary.run) if summary.run else ()))],
        chapters=[
            untitled(advice.opening(summary, run, top and max(_MOST_ADVICE, top - TOP), most_fixes=top and 1)),
            untitled(*(Paragraph(caveat) for caveat in summary.caveats if not summary.time)),
            *(Chapter(title, [table]) for title, table in listed),
            untitled(counters.table(summary).first(top)),
            Chapter("", [tables.gpus(summary, top)], tables.ON_THE_SPAN if summary.steps else ""),
            untitled(findings.notices(summary.findings, top and max(_MOST_FINDINGS, top - TOP), run)),
        ],
    )


def one_table(summary: Summary, name: str, top: int | None, each_gpu: bool = False) -> Document:
    """The table that `show --table` names, with nothing cut from its names."""
    if name == "findings":
        document = Document(lead=[findings.notices(summary.findings, top, _run_argument(summary))])
    elif name == "advice":
        document = Document(lead=[advice.opening(summary, _run_argument(summary), top)])
    elif name == "counters":
        document = in_groups(list(counters.explained(summary, top)))
    else:
        named = _tables_named(summary, name, top, each_gpu)
        document = Document(chapters=[Chapter(title, [table.uncut()]) for title, table in named if table])
    if any(document.lead) or document.chapters:
        return document
    text = f'The table "{name}" is empty.'
    if summary.time is None and name in (*_FROM_THE_ADVICE, *summary.tables):
        text += ' If an earlier gpuprof made this summary, "gpuprof merge" with the raw reports fills it.'
    return Document(lead=[Paragraph(text)])


def _tables_named(summary: Summary, name: str, top: int | None, each_gpu: bool) -> list[tuple[str, DataTable[Any]]]:
    if name in _FOR_EACH_GPU:
        return _for_gpus(summary, name, top, each_gpu)
    if name in _FOR_THE_RUN:
        return [("", _FOR_THE_RUN[name](summary, top))]
    if name in summary.tables:
        return [("", tables.plain(name, summary.tables[name] or []).first(top))]
    known = ["findings", "advice", "counters", *_FOR_EACH_GPU, *_FOR_THE_RUN, *summary.tables]
    raise UsageError(f'There is no table "{name}". {did_you_mean(name, known)}')


def _for_gpus(summary: Summary, name: str, top: int | None, each_gpu: bool) -> list[tuple[str, DataTable[Any]]]:
    """The table for the whole run, or one for each GPU with that GPU's name."""
    # A GPU's table lacks the chosen ranks that have no GPU, and has all that share it.
    if name in ("nvtx", "mpi") and summary.rank_calls:
        each_gpu &= {rank for gpu in summary.gpus for rank in gpu.ranks} == {row.rank for row in summary.ranks}
    if each_gpu:
        return [(tables.gpu_name(gpu), _FOR_EACH_GPU[name](gpu).first(top)) for gpu in summary.gpus[:top]]
    return [("", _FOR_EACH_GPU[name](summary).first(top))]


def _run_argument(summary: Summary) -> str:
    return shlex.quote(summary.run.id) if summary.run else ""


def _verdict(summary: Summary) -> tuple[str, Tone]:
    if broken := [node.host for node in summary.nodes if node.verdict == "broken"]:
        names = node_list(broken)
        return f"{counted(len(broken), 'broken node')}" + (f" ({names})" if len(names) < 40 else ""), "bad"
    problems: dict[int, str] = {
        ExitCode.FAILED: "no report could be read",
        ExitCode.WORKLOAD: "the workload did not complete",
        ExitCode.UNHEALTHY: "the profile is incomplete",
        ExitCode.REGRESSION: "slower than its baseline",
    }
    if summary.exit_code in problems:
        return problems[summary.exit_code], "bad"
    if any(found.severity != "info" for found in summary.findings):
        return "profiled, with warnings", "warning"
    return "profiled", "good"


def _extent(summary: Summary) -> Iterator[str]:
    states = Counter(rank.state for rank in summary.ranks)
    noun = "rank" if any(rank.rank is not None for rank in summary.ranks) else "report"
    where = f" on {counted(len(summary.nodes), 'node')}" if summary.nodes else ""
    detail = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    yield f"{counted(len(summary.ranks), noun)}{where}{f': {detail}' if set(states) - {'profiled'} else ''}."
    if recorded := recording.sentence(summary):
        yield recorded
    if summary.kernels:
        launches = sum(kernel.count for kernel in summary.kernels)
        total = duration(sum(kernel.total_ns for kernel in summary.kernels))
        kinds = counted(len(summary.kernels), "kernel")
        yield f"{launches:,} launch{'es' if launches > 1 else ''} of {kinds} took {total}."
    yield from telemetry.sentence(summary)
    if printed := [f"{name} {value:,.6g}" for name, value in summary.figures_of_merit.items() if value is not None]:
        yield f"Figures of merit: {', '.join(printed)}."
    if summary.gc_ns and not summary.steps:  # Otherwise the advice covers those collections that matter.
        yield f"Julia's garbage collector took {duration(summary.gc_ns)} over all ranks."


def _about_the_run(run: RunInfo) -> Iterator[str]:
    after = "" if run.workload_s is None else f" after {duration(run.workload_s * 1e9)}"
    yield f"{_ENDINGS[run.ending]}{after} (run {run.id})."
    for launch in run.launches[:_MOST_LAUNCHES] if len(run.launches) > 1 else ():
        task = "" if launch.task is None else f" (task {launch.task})"
        yield f"{'Shown here:' if launch.is_main else 'Also ran:  '} {launch.folder}{task}: {clipped(launch.line, 50)}"
    if len(run.launches) > _MOST_LAUNCHES:
        main = next((launch.folder for launch in run.launches if launch.is_main), "none")
        yield f"The JSON lists all {len(run.launches):,} launches. The one shown here is {main}."
    if run.fixes:
        yield f"Adjustments: {', '.join(dict.fromkeys(fix.name for fix in run.fixes))}."
    if run.held_back:
        yield f"Held back from the profiler as credentials: {', '.join(run.held_back)}."
