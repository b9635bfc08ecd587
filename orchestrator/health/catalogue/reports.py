"""Findings about what a report holds or lacks."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
