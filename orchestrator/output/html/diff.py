"""The page of a comparison between runs."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.output import changes
from orchestrator.output.html import cells, health, plots
from orchestrator.output.html.blocks import Cell, Chart, Column, Json, Page, Section, Table, Tone
from orchestrator.output.html.render import write_page
from orchestrator.records import units
from orchestrator.records.diff import Diff, KernelChange, KernelVerdict, Outcome, Subject
from orchestrator.text import sentence_case

OUTCOME_TONES: dict[Outcome, Tone] = {
    "pass": "good",
    "regression": "bad",
    "node": "warning",
    "incomplete": "warning",
    "no-baseline": "neutral",
}
_VERDICT_TONES: dict[str, Tone] = {"slower": "bad", "faster": "good", "node": "warning", "noisy": "warning"}
_MARKERS: dict[KernelVerdict, tuple[str, str]] = {
    "slower": ("--bad", "triangle-right"),
    "faster": ("--accent", "triangle-left"),
    "same": ("--neutral", "circle"),
}
_MOST_PLOTTED = 25


def write_diff(diff: Diff, path: Path) -> None:
    write_page(diff_page(diff), path)


def diff_page(diff: Diff) -> Page:
    verdicts = [kernel.verdict for kernel in diff.kernels]
    totals = [("Base total", diff.base.total_ns), ("New total", diff.new.total_ns)]
    return Page(
        kind="diff",
        title=changes.title(diff),
        subtitle=f"{diff.base.label} → {diff.new.label}",
        verdict=f"{sentence_case(changes.headline(diff))}.",
        tone=OUTCOME_TONES[diff.outcome],
        figures=[
            *((name, units.duration(total_ns)) for name, total_ns in totals if total_ns),
            *((v.capitalize(), f"{verdicts.count(v):,}") for v in ("slower", "faster", "same", "new", "gone")),
        ],
        sections=[
            health.findings_section(diff.findings),
            Section(
                "Changes",
                [_intervals(diff), changes_table("kernel-table", diff)],
                f"Time per launch, with intervals that hold together at {diff.confidence:.0%}. "
                f"The band is the threshold, ±{100 * diff.threshold:g}%.",
            ),
            Section("Conditions", [_differences(diff), _sides(diff)], "What was compared, and what else changed."),
        ],
    )


def _intervals(diff: Diff) -> Chart | None:
    comparable = [kernel for kernel in diff.kernels if kernel.judged and kernel.change is not None]
    shown = comparable[:_MOST_PLOTTED]
    if not shown:
        return None
    across: Json = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    layout = {
        "xaxis": {"tickformat": "+~%", "showgrid": False, "showline": True, "ticks": "outside"},
        "yaxis": plots.named_rows([kernel.label for kernel in shown]) | {"range": [len(shown) - 0.5, -0.5]},
        "shapes": [
            across | {"x0": -diff.threshold, "x1": diff.threshold, "fillcolor": "--faint", "line": {"width": 0}},
            across | {"type": "line", "x0": 0, "x1": 0, "line": {"color": "--neutral", "width": 1}},
        ],
    }
    traces = [_interval(row, kernel) for row, kernel in enumerate(shown)]
    note = f"The {len(shown)} with the largest effect, of {len(comparable):,}." if comparable != shown else ""
    return Chart("intervals", traces, layout, 24 * len(shown) + 50, note=note)


def _interval(row: int, kernel: KernelChange) -> Json:
    colour, symbol = _MARKERS[kernel.verdict]
    trace = {
        "x": [kernel.change],
        "y": [row],
        "mode": "markers",
        "marker": {"color": colour, "symbol": symbol, "size": 8 if symbol == "circle" else 12},
        "hovertext": f"<b>{plots.literal(kernel.label)}</b><br>{kernel.change:+.1%} {_bounds(kernel)}",
        "hoverinfo": "text",
    }
    if kernel.change is None or kernel.low is None or kernel.high is None:
        return trace
    reach = {"array": [kernel.high - kernel.change], "arrayminus": [kernel.change - kernel.low]}
    return trace | {"error_x": reach | {"color": colour, "thickness": 1.5, "width": 3}}


def _bounds(kernel: KernelChange) -> str:
    return "" if kernel.low is None or kernel.high is None else f"{kernel.low:+.1%} to {kernel.high:+.1%}"


def subject_column(subject: Subject) -> Column:
    return Column(sentence_case(changes.NOUNS[subject]), "name")


def changes_table(table_id: str, diff: Diff, title: str = "", budget_bytes: int = 3_000_000) -> Table | None:
    return cells.table(
        table_id,
        diff.kernels,
        [
            (subject_column(diff.subject), lambda k: cells.name(k.label, k.name)),
            (Column("Verdict", "text"), lambda k: _verdict(k, diff.threshold)),
            (Column("Change"), lambda k: cells.change(k.change)),
            (Column("Interval"), lambda k: Cell(_bounds(k), order=k.low) if _bounds(k) else cells.UNKNOWN),
            (Column("Base"), lambda k: cells.duration(k.base.mean_ns if k.base else None)),
            (Column("New"), lambda k: cells.duration(k.new.mean_ns if k.new else None)),
            (Column("Launches"), _launches),
            (Column("Effect on total"), lambda k: cells.number(round(k.effect_ns), _signed_duration)),
            (Column("Share"), lambda k: cells.percent(k.share)),
        ],
        title=title,
        budget_bytes=budget_bytes,
    )


def _verdict(kernel: KernelChange, threshold: float) -> Cell:
    word = changes.verdict(kernel, threshold)
    return Cell(word, tone=_VERDICT_TONES.get(word))


def _launches(kernel: KernelChange) -> Cell:
    before, after = (round(side.count) if side else 0 for side in (kernel.base, kernel.new))
    return Cell(f"{after:,}" if before == after else f"{before:,} → {after:,}", order=after)


def _signed_duration(ns: float) -> str:
    return f"{'+' if ns > 0 else ''}{units.duration(ns)}"


def _differences(diff: Diff) -> Table | None:
    return cells.table(
        "difference-table",
        diff.differences,
        [
            (Column("Changed", "text"), lambda difference: cells.text(difference.what)),
            (Column("Base", "text"), lambda difference: cells.text(difference.before)),
            (Column("New", "text"), lambda difference: cells.text(difference.after)),
        ],
    )


def _sides(diff: Diff) -> Table | None:
    return cells.table(
        "side-table",
        [("base", diff.base), ("new", diff.new)],
        [
            (Column("Side", "text"), lambda row: cells.text(row[0])),
            (Column("Source", "text"), lambda row: cells.text(row[1].label)),
            (Column("Runs", "text"), lambda row: _runs(row[1].runs)),
            (Column("Left out as incomplete", "text"), lambda row: _runs(row[1].left_out)),
            (Column("Launches in a run"), lambda row: cells.count(row[1].launches)),
            (Column("Total in a run"), lambda row: cells.duration(row[1].total_ns)),
        ],
    )


def _runs(names: Sequence[str]) -> Cell:
    return Cell(f"{len(names):,}", order=len(names), detail=", ".join(names)) if names else cells.UNKNOWN
