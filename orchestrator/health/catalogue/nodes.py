"""Findings from examining a node."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
