"""The shape of a catalogue entry."""

from dataclasses import dataclass

from orchestrator.records.finding import Blame, Severity


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One finding code. A rule may override the severity, blame and fix when it knows more."""

    code: str
    severity: Severity
    blame: Blame
    cause: str
    caught: str
    """How gpuprof prevents, probes or recognises it."""
    fix: str
