"""The words and figures that all formats of a diff share."""

from collections.abc import Mapping

from orchestrator.records.diff import Diff, KernelChange, Subject
from orchestrator.records.units import duration
from orchestrator.text import counted

NOUNS: dict[Subject, str] = {"kernels": "kernel", "nvtx": "NVTX range"}


def cell_name(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def title(diff: Diff) -> str:
    return f"{diff.name} ({cell_name(diff.cell)})" if diff.cell else diff.name


def headline(diff: Diff) -> str:
    noun = NOUNS[diff.subject]
    regressed = sum(change.blame == "job" for change in diff.kernels)
    faster = sum(change.verdict == "faster" for change in diff.kernels)
    hosts = sorted({found.host or "a node" for found in diff.findings if found.code == "node-slower"})
    slower = f"{counted(regressed, noun)} slower"
    return {
        "regression": f"regression, {slower if regressed else 'more time in all'}",
        "node": f"slower on {', '.join(hosts[:4])}"
        + (f", and {slower} everywhere" if regressed else ", not by the code"),
        "incomplete": "incomplete data, so it cannot pass",
        "no-baseline": "no baseline yet",
        "pass": "no regression" + (f", {counted(faster, noun)} faster" if faster else ""),
    }[diff.outcome]


def totals(diff: Diff) -> str:
    """What was compared, and the change in a run as a whole."""
    base, new = diff.base, diff.new
    recounted = f", and launches from {base.launches:,.0f} to {new.launches:,.0f}" * (base.launches != new.launches)
    return (
        f"{counted(len(new.runs), 'run')} against {len(base.runs):,}. For each run, "
        f"time went from {duration(base.total_ns)} to {duration(new.total_ns)}{recounted}."
    )


def legend(diff: Diff) -> str:
    return (
        f"The change is in time per launch; the threshold is {100 * diff.threshold:g}%. "
        f"The intervals hold together at {diff.confidence:.0%}. The effect is on a run's total."
    )


def leading(diff: Diff, limit: int) -> list[KernelChange]:
    """At most this many kernels, in order of effect. Verdicts get a place before the rest."""
    first = sorted(diff.kernels, key=lambda change: (change.verdict != "slower", change.verdict == "same"))
    chosen = {change.name for change in first[:limit]}
    return [change for change in diff.kernels if change.name in chosen]


def verdict(change: KernelChange, threshold: float) -> str:
    """The stored verdict, with the reason where "same" or "slower" alone would mislead."""
    if change.verdict != "same":
        return "node" if change.blame == "node" else change.verdict
    if not change.judged:
        return "unjudged"
    return "noisy" if abs(change.change or 0.0) >= threshold else "same"


def figures(change: KernelChange) -> tuple[str, str, str, str]:
    """The change, its interval, the launches and the effect."""
    effect = ("-" if change.effect_ns < 0 else "+") + duration(abs(change.effect_ns))
    return percent(change.change), interval(change), _launches(change), effect


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:+.1%}"


def interval(change: KernelChange) -> str:
    if change.low is None or change.high is None:
        return ""
    digits = 0 if max(-change.low, change.high) >= 0.2 else 1
    return f"{change.low * 100:+.{digits}f}..{change.high:+.{digits}%}" if change.high < 10 else "wide"


def _launches(change: KernelChange) -> str:
    before, after = (f"{side.count:,.0f}" if side else "0" for side in (change.base, change.new))
    return after if change.launches == "same" and change.base and change.new else f"{before}→{after}"
