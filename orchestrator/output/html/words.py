"""Phrases that several pages use."""


def moment(iso_utc: str) -> str:
    return f"{iso_utc[:16].replace('T', ' ')} UTC"
