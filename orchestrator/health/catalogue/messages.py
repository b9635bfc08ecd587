"""Findings that are known from what a tool printed."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
