"""Findings about how a run went."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
