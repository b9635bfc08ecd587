"""Which programs a second recording would slow."""

from pathlib import Path

import pytest

from orchestrator.analysis.digest.joining import as_window
from orchestrator.analysis.reports.digesting import digest_export, with_window
from orchestrator.capture.keeper import lasting_cost
from orchestrator.capture.keeper.lasting_cost import lasting_slowdown, marks_for
from orchestrator.capture.schedule import Mark
from tests.support.exports import Export

US, S = 1000, 10**9
OF_PYTORCH = "void at::native::fill"


def launching(every_us, kernel_us=1, for_s=3, after_s=0, name="k", kernels=2):
    """The digest of a window in which a loop follows one early launch."""
    export = Export().kernel("set_up", 2 * US, US, 1000, US)
    for index in range(round(for_s * S / (every_us * US))):
        start = after_s * S + US * every_us * (index + 1)
        export.kernel(f"{name}{index % kernels}", start + 2 * US, kernel_us * US, 1000, start)
    return as_window(digest_export(export.write(Path("window.sqlite"))), 0)


@pytest.mark.parametrize(
    ("program", "slowdown"),
    [
        ({"every_us": 1000}, 0.0025),
        ({"every_us": 1000, "name": OF_PYTORCH}, 0.008),
        ({"every_us": 1000, "after_s": 40}, 0.0025),
        ({"every_us": 1000, "kernel_us": 999}, 0.001),
        ({"every_us": 1000, "for_s": 0.5}, 0.0025 / 4),
    ],
    ids=["plain", "PyTorch", "after a long set-up", "with a busy GPU", "one burst"],
)
def test_the_cost_goes_by_the_launches_of_the_loops_and_is_no_more_than_their_idle_time(program, slowdown):
    assert lasting_slowdown(launching(**program)) == pytest.approx(slowdown, rel=0.05)


@pytest.mark.parametrize(("every_us", "is_last"), [(180, True), (220, False)])
def test_pytorch_is_recorded_once_from_5000_launches_a_second_unless_it_has_had_a_snapshot(every_us, is_last):
    digest = launching(every_us, name=OF_PYTORCH)
    assert marks_for(digest, may_be_last=True) == [Mark.ONCE] * is_last + [Mark.STEADY]
    assert marks_for(digest, may_be_last=False) == [Mark.STEADY]


def test_launches_without_steps_count_only_if_they_are_too_many_for_a_set_up(monkeypatch):
    digest = launching(every_us=10_000, kernels=300)
    assert lasting_slowdown(digest) == 0
    monkeypatch.setattr(lasting_cost, "_MOST_SET_UP_LAUNCHES", 100)
    assert lasting_slowdown(digest) == pytest.approx(0.00025, rel=0.05)


def test_a_program_that_has_been_recorded_twice_has_nothing_more_to_lose():
    assert lasting_slowdown(with_window(launching(1000, for_s=0.01), launching(1000), 70, pytest.fail)) == 0
