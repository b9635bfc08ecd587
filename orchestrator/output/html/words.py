"""Phrases that several pages use."""

from collections.abc import Sequence

from orchestrator.text import number_ranges


def moment(iso_utc: str) -> str:
    return f"{iso_utc[:16].replace('T', ' ')} UTC"


def rank_list(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {number_ranges(ranks)}" if ranks else ""


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
