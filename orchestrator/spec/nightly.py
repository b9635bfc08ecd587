"""The keys of a job spec for sweeps, history and the regression gate."""

from typing import Annotated, Any

from pydantic import Field

from orchestrator.spec.section import Section


class Nightly(Section):
    matrix: dict[str, list[Any]] = {}
    """Spec keys, such as `resources.nodes`, and the values to try for each."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """How often to run each cell."""

    @property
    def is_sweep(self) -> bool:
        return bool(self.matrix) or self.repeats > 1
