import pytest

from orchestrator.errors import UsageError
from orchestrator.schedulers import cron

THEIRS = "# mine\n#SCRON --time=5\n0 1 * * * backup  # gpuprof\n#SCRON --mem=1G"


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("02:30", "30 2 * * *"),
        ("@weekly", "0 0 * * 0"),
        (" */15  1-5,23 * JAN mon-fri", "*/15 1-5,23 * 1 1-5"),
    ],
)
def test_times_become_cron_fields(text, fields):
    assert cron.parse_when(text) == fields


@pytest.mark.parametrize(
    "text",
    ["", "25:00", "61 * * * *", "* * 0 * *", "5-1 * * * *", "*/0 * * * *", "* * * * *; id", "* * * * x"],
)
def test_other_times_are_refused(text):
    with pytest.raises(UsageError):
        cron.parse_when(text)


def test_adding_changing_and_removing_leave_all_other_lines_alone():
    table = cron.with_entry(THEIRS, "a", ["#SCRON --time=1", "* * * * * one"])
    table = cron.with_entry(table, "ab", ["* * * * * two"])
    table = cron.with_entry(table, "a", ["* * * * * three"])
    assert (cron.entry(table, "a"), cron.entry(table, "ab")) == (["* * * * * three"], ["* * * * * two"])
    assert cron.with_entry(cron.with_entry(table, "a", []), "ab", []) == THEIRS


def test_a_job_that_someone_put_between_the_marks_is_never_lost():
    table = cron.with_entry("", "a", ["* * * * * ours", "0 1 * * * theirs"])
    with pytest.raises(UsageError, match="scrontab -e"):
        cron.with_entry(table, "a", [])
