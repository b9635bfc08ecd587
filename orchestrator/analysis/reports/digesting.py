"""From a file to its digest. This runs on compute nodes too."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from orchestrator.advice import thresholds
from orchestrator.analysis.digest.joining import as_window, joined
from orchestrator.analysis.digest.reduction import reduce_report
from orchestrator.analysis.reports.inputs import later_parts
from orchestrator.errors import UnreadableReportError
from orchestrator.profilers.base import Profiler
from orchestrator.records import store
from orchestrator.records.digest import Digest, write_digest
from orchestrator.records.stacks import CompiledCode, compiled_code_path
from orchestrator.records.timing import NO_HINT, StepHint
from orchestrator.traces.export import open_tables
from orchestrator.traces.joined import JoinedTables


def digest_report(
    report: Path, target: Path, *, nsys: Profiler, env: Mapping[str, str] | None = None, tmp: Path | None = None
) -> None:
    """Write the digest of a report or a stream. The export goes to `tmp`, and is removed."""
    try:
        target.parent.mkdir(exist_ok=True)
        write_digest(target, digest_with(nsys, report, env, tmp))
    except OSError as error:
        raise unreadable(report, error) from error


def with_window(earlier: Digest | None, window: Digest, start_s: int, on_left_out: Callable[[str], None]) -> Digest:
    """One that has lost its kernels would show an idle GPU, so it is left out if there is another to go by.

    The reason has no counts, so that all the ranks that lose a window share one finding.
    """
    if not earlier:
        return as_window(window, start_s)
    most = thresholds.MOST_LOST_KERNELS
    for counts in filter(None, (part.trace.launches for part in window.parts)):
        if counts.lost - max(counts.at_edges - counts.in_flight, 0) > most * counts.launched:
            on_left_out(f"The window at {start_s:,} s is left out, because it lacks over {most:.0%} of its kernels.")
            return earlier
    return joined(earlier if earlier.windows else as_window(earlier, 0), as_window(window, start_s))


def digest_with(
    nsys: Profiler,
    report: Path,
    env: Mapping[str, str] | None = None,
    tmp: Path | None = None,
    hint: StepHint = NO_HINT,
    may_have_parts: bool = True,
) -> Digest:
    parts = later_parts(report) if may_have_parts else []
    with tempfile.TemporaryDirectory(prefix="gpuprof-", dir=tmp, ignore_cleanup_errors=True) as name:
        compiled = store.read_if_whole(compiled_code_path(report), CompiledCode)
        if not parts:
            with open_tables(nsys.export(report, Path(name), env)) as tables:
                return reduce_report(tables, Path(name), hint, compiled)
        exports = [nsys.export(file, Path(tempfile.mkdtemp(dir=name)), env) for file in (report, *parts)]
        with ExitStack() as stack:
            repeats = JoinedTables([stack.enter_context(open_tables(path)) for path in exports])
            return structs.replace(reduce_report(repeats, Path(name), hint, compiled), is_joined=True)


def digest_export(path: Path, tmp: Path | None = None, hint: StepHint = NO_HINT) -> Digest:
    with open_tables(path) as tables:
        return reduce_report(tables, tmp, hint)


def unreadable(report: Path, error: OSError) -> UnreadableReportError:
    """Name a full disk, a quota or a permission as the cause."""
    where = f" ({error.filename})" if error.filename not in (None, str(report)) else ""
    return UnreadableReportError(f"Cannot digest {report.name}: {error.strerror or error}{where}.")
