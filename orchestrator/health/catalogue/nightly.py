"""Findings from comparing runs."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
