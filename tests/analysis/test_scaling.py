import pytest

from orchestrator.analysis.scaling import add_efficiency
from orchestrator.records.sweep import CellResult


def cell(nodes, module, wall_s, **more):
    values = {"resources.nodes": str(nodes), "modules": module}
    complete = int(wall_s is not None)
    return CellResult(
        values=values,
        ranks=nodes,
        nodes=nodes,
        runs=[],
        repeats=1,
        complete=complete,
        exit_code=0,
        wall_s=wall_s,
        **more,
    )


@pytest.mark.parametrize(("scaling", "expected"), [("strong", [1, 0.8, None, 1, 0.5]), ("weak", [1, 3.2, None, 1, 1])])
def test_efficiency_is_against_the_smallest_like_cell_that_worked(scaling, expected):
    cells = [cell(1, "a", 8.0), cell(4, "a", 2.5), cell(1, "b", None), cell(2, "b", 3.0), cell(4, "b", 3.0)]
    add_efficiency(cells, scaling)
    assert [one.efficiency for one in cells] == expected


def test_efficiency_leaves_out_the_profilers_overhead_where_it_can():
    cells = [
        cell(1, "a", 9.0, unprofiled_s=8.0, kernel_ns=100),
        cell(2, "a", 5.0, unprofiled_s=4.0, kernel_ns=100),
    ]
    add_efficiency(cells, "strong")
    assert (cells[1].efficiency, cells[1].kernel_efficiency) == (1.0, 0.5)


def test_there_is_no_efficiency_where_the_ranks_do_not_vary():
    cells = [cell(2, "a", 8.0), cell(2, "b", 4.0)]
    add_efficiency(cells, "strong")
    assert [one.efficiency for one in cells] == [None, None]
