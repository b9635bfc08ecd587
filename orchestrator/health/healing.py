"""The record of a fault that was worked around."""

import msgspec

from orchestrator.records.finding import Finding, Fix


def healed(fault: Finding, name: str, change: str) -> tuple[Finding, Fix]:
    """The fault as a warning, since the node still has it, and what was done about it."""
    warning = msgspec.structs.replace(fault, severity="warning", evidence=f"{fault.evidence} Healed: {change}.")
    return warning, Fix(name=name, change=change, reason=fault.evidence)
