"""Commands that merge reports and show summaries."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import common
from orchestrator.cli.common import Json, Run, SiteName, note, print_json
from orchestrator.errors import GpuprofError, UsageError

if TYPE_CHECKING:
    from orchestrator.records.folder import RunFolder
    from orchestrator.records.summary import GroupBy, Summary

app = typer.Typer()

Grouping = StrEnum("Grouping", "full base")
TableName = StrEnum(
    "TableName", "kernels nccl memory api nvtx mpi gpus ranks nodes imbalance metrics findings"
)


@app.command()
def merge(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="A run, or any reports, folders and quoted patterns."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write summary.json, CSV files and report.html here.")
    ] = None,
    group_by: Annotated[
        Grouping | None,
        typer.Option(help="Tell kernels apart by full name (the default) or by function alone."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Reports to read at once, on each node.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Reuse the digests of unchanged reports.")] = True,
    nodes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Submit the merge as a job on this many nodes.")
    ] = None,
    site: SiteName = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help="That job's time limit. By default 30m.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow that job, and print its result.")] = False,
    as_json: Json = False,
) -> None:
    """Summarise a run folder, or .nsys-rep, .qdrep, .qdstrm and .sqlite files made without gpuprof.

    \b
    Examples:
      gpuprof merge reports/ --out summary
      gpuprof merge latest
      gpuprof merge 'job*/rank*.nsys-rep' --nodes 4 --site mycluster --wait
    """
    grouping: GroupBy | None = group_by and ("base" if group_by is Grouping.base else "full")
    if nodes is None and (site or time or wait):
        raise UsageError("--site, --time and --wait go with --nodes, which submits the merge as a job.")
    run = _run_named(paths)
    if nodes is not None:
        if run or not cache:
            raise UsageError(
                "--nodes takes reports, not a run, and needs the cache to pass digests between nodes."
            )
        settings = {"nodes": nodes, "ranks_per_node": jobs or 8, "gpus_per_node": 0, "time": time or "30m"}
        _submit(paths, site, settings, out, grouping or "full", wait, as_json)
        return
    if out:
        _check_output(out, run)
    summary = _finish(run, grouping, jobs) if run else _merge_here(paths, grouping or "full", jobs, cache)
    if out:
        _write(out, summary)
        note(f"The results are in {out}.")
    _print(summary, as_json)
    raise typer.Exit(summary.exit_code)


def _run_named(paths: list[str]) -> "RunFolder | None":
    """The run that the only argument names, unless it is a file, a pattern or a plain folder."""
    from orchestrator.records import index
    from orchestrator.records.folder import RunFolder

    if len(paths) > 1:
        return None
    path = Path(paths[0]).expanduser().absolute()
    if path.exists():
        folder = RunFolder(path)
    else:
        try:
            folder = index.find(paths[0])
        except UsageError:
            if paths[0] == "latest":
                raise
            return None
    if not folder.exists():
        return None
    if (kind := folder.state().kind) != "run":
        raise UsageError(
            f'{paths[0]} is the folder of {"an" if kind == "audit" else "a"} {kind}. Use "gpuprof show".'
        )
    return folder


def _check_output(out: Path, run: "RunFolder | None") -> None:
    """Before the work, which may be long."""
    from orchestrator.records.folder import RunFolder

    if RunFolder(out).exists() and not (run and out.resolve() == run.path.resolve()):
        raise UsageError(f"{out} belongs to another run, whose results would be lost. Choose a new folder.")
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UsageError(f"Cannot write the results to {out}: {nearest} is not a folder.")


def _merge_here(paths: list[str], group_by: "GroupBy", jobs: int | None, cache: bool) -> "Summary":
    from orchestrator.analysis.merge import merge_paths
    from orchestrator.output.progress import reading_reports

    with reading_reports() as progress:
        return merge_paths(paths, group_by=group_by, jobs=jobs, use_cache=cache, progress=progress)


def _finish(run: "RunFolder", group_by: "GroupBy | None", jobs: int | None) -> "Summary":
    from orchestrator.analysis.runs import digest_leftovers, summarise_run
    from orchestrator.campaigns import follow
    from orchestrator.output.progress import reading_reports
    from orchestrator.runtime.finish import finish

    status = follow.status(run)
    if status.state in ("queued", "running"):
        raise UsageError(
            f"{status.id} is still {status.state}, and its job makes the summary itself. "
            f'Use "gpuprof wait {status.id}", or "gpuprof cancel {status.id}" to stop early and keep the profile.'
        )
    with reading_reports() as progress:
        digest_leftovers(run, jobs=jobs, progress=progress)
    if status.is_over and not group_by and os.access(run.path, os.W_OK):
        summary = finish(run)
        note(f"The results are in {run.path}.")
        return summary
    if not status.is_over:
        note(f"The job may still be running. {status.reason or ''}")
    note("The run's own results are left as they are.")
    return summarise_run(run, group_by=group_by)


def _submit(
    paths: list[str],
    site: str | None,
    settings: dict[str, object],
    out: Path | None,
    group_by: "GroupBy",
    wait: bool,
    as_json: bool,
) -> None:
    from orchestrator.campaigns import follow
    from orchestrator.campaigns import merge as campaign
    from orchestrator.records import store
    from orchestrator.records.summary import Summary
    from orchestrator.spec.job import Resources
    from orchestrator.spec.load import load_site
    from orchestrator.spec.section import validate

    folder = campaign.start(paths, load_site(site), validate(Resources, settings, "merge"), out, group_by)
    run_id = folder.state().id
    if not wait:
        print_json({"id": run_id, "folder": str(folder.path)}) if as_json else print(run_id)
        note(f'Follow it with "gpuprof wait {run_id}". The results go to {folder.path}.')
        return
    status = common.follow(folder)
    if not folder.summary.exists():
        raise GpuprofError(status.reason or f"{run_id} was cancelled.")
    _print(store.read(folder.summary, Summary), as_json)
    raise typer.Exit(follow.exit_code_of(status))


def _write(out: Path, summary: "Summary") -> None:
    from orchestrator.output.files import write_results
    from orchestrator.output.html import write_report

    write_results(out, summary)
    write_report(summary, out / "report.html")


def _print(summary: "Summary", as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    from orchestrator.output.console import console
    from orchestrator.output.summary import print_summary

    print_summary(console(), summary)


@app.command()
def show(
    run: Run = "latest",
    table: Annotated[
        TableName | None, typer.Option(metavar="NAME", help=f"One of: {', '.join(TableName)}.")
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only kernels with this in their name.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these nodes, such as n[1-4].")
    ] = None,
    rank: Annotated[str | None, typer.Option(metavar="LIST", help="Only these ranks, such as 0,4-7.")] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="UUID", help="Only the GPU whose UUID starts so.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Rows in each table.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    parquet: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the tables here as Parquet.")
    ] = None,
    ncu: Annotated[
        str | None, typer.Option(metavar="KERNEL", help="Print an Nsight Compute command for this kernel.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the results of a run, a merge, a sweep or an audit.

    \b
    Examples:
      gpuprof show latest
      gpuprof show latest --table nvtx --rank 3
      gpuprof show summary/ --kernel stencil --json
    """
    from orchestrator.analysis.selection import Selection, narrowed
    from orchestrator.records import index, store
    from orchestrator.records.summary import Summary

    folder = index.find(run)
    selection = Selection(kernel=kernel, hosts=host, ranks=rank, gpu=gpu)
    if _shown_by_another(folder, as_json, has_options=any((table, kernel, host, rank, gpu, parquet, ncu))):
        return
    summary = narrowed(store.read(folder.summary, Summary), selection)
    if ncu is not None:
        from orchestrator.campaigns.ncu import command

        line = command(folder, summary, ncu)
        print_json({"command": line}) if as_json else print(line)
    elif parquet:
        from orchestrator.output.files import write_parquet

        files = [str(path) for path in write_parquet(parquet, summary)]
        print_json({"files": files}) if as_json else note(f"Wrote {len(files)} tables to {parquet}.")
    elif as_json:
        print_json(summary)
    else:
        from orchestrator.output.console import console
        from orchestrator.output.summary import TOP, TOP_OF_ONE_TABLE, print_summary, print_table

        rows = None if everything else top or (TOP_OF_ONE_TABLE if table else TOP)
        if table:
            print_table(console(), summary, table, rows, selection.picks_gpus)
        else:
            print_summary(console(), summary, rows, selection.picks_gpus)
            note('"--table NAME", "--all" and the filters in "gpuprof show --help" reach the rest.')


def _shown_by_another(folder: "RunFolder", as_json: bool, has_options: bool) -> bool:
    """Sweeps and audits have printers of their own. A folder without results is an error."""
    state = folder.state() if folder.exists() else None
    kind = state.kind if state else "merge"
    if kind in ("sweep", "audit") and has_options:
        raise UsageError(f"Tables and filters are for single runs and merges, not for this {kind}.")
    if kind == "sweep":
        from orchestrator.cli.nightly import show_sweep

        show_sweep(folder, as_json)
    elif state and not folder.summary.exists():
        advice = f'See "gpuprof status {state.id}"'
        if kind == "run":
            advice += f'. If its job has ended, "gpuprof merge {state.id}" summarises what it left'
        raise GpuprofError(
            f"{state.id} has no results yet. {state.message + ' ' if state.message else ''}{advice}."
        )
    elif kind == "audit":
        from orchestrator.cli.health import show_audit

        show_audit(folder, as_json)
    return kind in ("sweep", "audit")
