"""Recordings of LAMMPS and GROMACS. The right answers are what each program printed in that very run."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from orchestrator.analysis.summary.of_reports import merge_paths
from tests.support import CAPTURES
from tests.support.command import gpuprof

MS = 1e6


def unpacked(name):
    Path(name).mkdir()
    for packed in (CAPTURES / "applications" / name).iterdir():
        Path(name, packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return Path(name)


def summary_of(folder):
    return merge_paths([folder], use_cache=False)


def counts(summary):
    return [phase.count + phase.warm_up for phase in summary.phases]


def mpi_tables(database):
    return [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE name LIKE 'MPI%EVENTS'")]


def add_stalls(export, seed):
    """Let the rank lose its core for about 4 ms, in a third of its MPI calls and in one of 50 gaps between them."""
    random = np.random.default_rng(seed)
    with closing(sqlite3.connect(export)) as database, database:
        names = mpi_tables(database)
        calls = np.vstack([database.execute(f"SELECT start, end FROM {name}").fetchall() for name in names])
        times = np.unique(calls)
        is_stalled = random.random(len(times)) < np.where(np.isin(times, calls[:, 0]), 1 / 50, 1 / 3)
        later = times + np.cumsum(is_stalled * random.exponential(4 * MS, len(times))).astype(int)
        database.create_function("later", 1, dict(zip(times.tolist(), later.tolist(), strict=True)).get)
        for name in names:
            database.execute(f"UPDATE {name} SET start = later(start), end = later(end)")
        database.executescript("DROP TABLE ANALYSIS_DETAILS; DROP TABLE COMPOSITE_EVENTS")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("uneven", [60]),
        ("balanced", [60]),
        ("dump", [200]),
        ("minimiser", [150, 400]),
        ("peptide", [100]),
        ("water", [100]),
        ("water-pme-rank", [100]),
        ("water-minimiser", [81]),
    ],
)
def test_each_rank_has_the_programs_own_steps_however_busy_the_node_is(name, steps):
    folder = unpacked(name)
    summary = summary_of(folder)
    assert counts(summary) == pytest.approx(steps, rel=0.1)
    assert not [caveat for caveat in summary.caveats if "could not be paired" in caveat]
    for seed, export in enumerate(sorted(folder.iterdir())):
        assert counts(summary_of(export)) == pytest.approx(steps, rel=0.1)
        add_stalls(export, seed)
        assert counts(summary_of(export)) == pytest.approx(steps, rel=0.1)


@pytest.mark.parametrize("is_mpi_traced", [True, False])
def test_the_rank_that_has_every_atom_is_named_with_what_balancing_saved(is_mpi_traced):
    folder = unpacked("uneven")
    for export in [] if is_mpi_traced else folder.iterdir():
        with closing(sqlite3.connect(export)) as database:
            database.executescript("".join(f"DROP TABLE {name};" for name in mpi_tables(database)))
    advice = summary_of(folder).advice[0]
    assert (advice.code, advice.ranks, advice.where) == ("late-rank", [0], "LAMMPS_NS::PairLJCut::compute")
    assert advice.share == pytest.approx(1 - 125.1 / 257.2, abs=0.05)


def test_the_diff_sees_what_balancing_saved():
    steps = gpuprof("diff", unpacked("uneven"), unpacked("balanced"), "--json").json["steps"]
    assert (steps["verdict"], steps["change"]) == ("faster", pytest.approx(125.1 / 257.2 - 1, abs=0.05))


def test_the_dump_has_its_function_and_its_share():
    advice = summary_of(unpacked("dump")).advice[0]
    assert (advice.where, advice.share) == ("LAMMPS_NS::DumpCustom::convert_string", pytest.approx(0.316, abs=0.05))


@pytest.mark.parametrize("name", ["water", "water-minimiser"])
def test_the_functions_of_gromacs_are_named_although_its_stacks_break_off(name):
    time = summary_of(unpacked(name) / "rank0.sqlite").time
    compute = next(entry for entry in time if entry.cause == "compute")
    assert "PairlistSet::constructPairlists" in [each.where for each in compute.places[:3]]


def test_the_closing_statistics_are_no_phase_and_a_rank_without_atoms_is_not_left_out():
    summary = summary_of(unpacked("uneven-four"))
    assert counts(summary) == pytest.approx([60], rel=0.1)
    assert not [caveat for caveat in summary.caveats if "leaves out" in caveat or "could be timed" in caveat]
    assert (summary.advice[0].ranks, summary.advice[0].where) == ([0, 1], "LAMMPS_NS::PairLJCut::compute")


@pytest.mark.parametrize("name", ["water", "water-pme-rank"])
def test_every_tenth_step_of_gromacs_makes_new_neighbour_lists(name):
    rare = summary_of(folder := unpacked(name)).steps.rare_steps
    assert (rare.every, rare.where) == (10, "PairlistSet::constructPairlists")
    assert "One step in 10 differs" in gpuprof("merge", folder).text


@pytest.mark.parametrize("name", ["uneven", "balanced"])
def test_a_crystal_that_melts_in_the_first_steps_is_not_slowing_down(name):
    assert "slowing-down" not in [one.code for one in summary_of(unpacked(name)).advice]
