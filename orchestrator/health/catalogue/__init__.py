"""Every finding that gpuprof can report. Codes are stable; docs/findings.md is generated from here."""

from collections.abc import Iterable

from orchestrator.health.catalogue import julia, messages, nightly, nodes, performance, reports, runs
from orchestrator.health.catalogue.entry import Entry
from orchestrator.records.finding import Blame, Finding, Severity

TOPICS: dict[str, tuple[Entry, ...]] = {
    "Nodes": nodes.ENTRIES,
    "Runs": runs.ENTRIES,
    "Reports": reports.ENTRIES,
    "Messages in logs": messages.ENTRIES,
    "Julia": julia.ENTRIES,
    "Performance": performance.ENTRIES,
    "Nightly benchmarks": nightly.ENTRIES,
}
ENTRIES = {entry.code: entry for topic in TOPICS.values() for entry in topic}


def finding(
    code: str,
    evidence: str,
    *,
    host: str | None = None,
    ranks: Iterable[int] = (),
    severity: Severity | None = None,
    blame: Blame | None = None,
    fix: str | None = None,
) -> Finding:
    """A finding with the catalogue's severity, blame and fix, unless others are given."""
    entry = ENTRIES[code]
    return Finding(
        code=code,
        severity=severity or entry.severity,
        blame=blame or entry.blame,
        host=host,
        ranks=sorted(ranks),
        evidence=evidence,
        fix=fix or entry.fix,
    )
