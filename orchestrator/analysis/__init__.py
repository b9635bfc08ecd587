"""Digests, merged statistics, comparisons and history."""
