import re

import pytest

from orchestrator.errors import UsageError
from orchestrator.spec.load import load_job
from orchestrator.spec.matrix import cells_of


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "job.yaml"
        path.write_text(f"workload: {{command: ./app}}\n{text}\n")
        return load_job(path)

    return load


def test_cells_are_every_combination_with_values_as_typed(load):
    job = load(
        "matrix:\n  resources.nodes: [1, 2]\n  env.V: [1.10, no]\n  modules: cuda/12.4\n"
        "  workload.args: [[-n, a b]]\nrepeats: 3"
    )
    cells = cells_of(job)
    assert [(c.job.resources.nodes, c.job.env["V"]) for c in cells] == [
        (1, "1.10"),
        (1, "no"),
        (2, "1.10"),
        (2, "no"),
    ]
    assert cells[0].values == {
        "resources.nodes": "1",
        "env.V": "1.10",
        "modules": "cuda/12.4",
        "workload.args": "-n 'a b'",
    }
    assert (cells[0].job.workload.args, cells[0].job.modules) == (["-n", "a b"], ["cuda/12.4"])
    assert job.is_sweep
    assert not any(cell.job.is_sweep for cell in cells)


def test_keys_can_vary_together(load):
    job = load("matrix:\n  size:\n  - {resources.nodes: 1, env.N: 100}\n  - {resources.nodes: 4, env.N: 400}")
    assert [(c.job.resources.nodes, c.job.env["N"]) for c in cells_of(job)] == [(1, "100"), (4, "400")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matrix:\n  resources.nodes:\n  - 1\n  - many", "job.yaml:5: resources.nodes"),
        ("matrix:\n  resources.node: [1]", 'Did you mean "nodes"?'),
        ("matrix:\n  nodes: [1]", 'under "resources"'),
        ("matrix:\n  resources: {nodes: [1]}", "Join the parts of a key with dots"),
        ("matrix:\n  resources.nodes: []", "has no values"),
        ("matrix:\n  resources.nodes: [2, 2]", '"2" twice'),
        ("matrix:\n  repeats: [1, 2]", "cannot be in the matrix"),
        ("matrix:\n  workload.workdir: [a, b]", "cannot be in the matrix"),
        ("matrix:\n  env.A: [1]\n  both: [{env.A: 2}]", "set by two keys"),
        ("profile: {ranks: 3}\nmatrix:\n  resources.nodes: [4, 2]", "cell resources.nodes=2"),
        (
            "matrix:\n" + "".join(f"  env.A{n}: {list(range(99))}\n" for n in range(8)),
            "above the limit of 256",
        ),
        ("matrix:\n" + "".join(f"  env.A{n}: 1\n" for n in range(9)), "above the limit of 8"),
        (f"matrix:\n  env.A: {list(range(20))}\nrepeats: 100", "2,000 runs, above the limit of 1,000"),
        ("repeats: 1000000000", "above the limit of 100"),
        ("gate: {threshold: 5}", "Write it as 5% or 0.05"),
        ("gate: {treshold: 5%}", 'Did you mean "threshold"?'),
    ],
)
def test_mistakes_are_refused_before_anything_runs(load, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        cells_of(load(text))


@pytest.mark.parametrize(
    ("text", "enabled"),
    [
        ("", False),
        ("repeats: 5", False),
        ("gate: true", True),
        ("gate: off", False),
        ("gate: {threshold: 3%}", True),
    ],
)
def test_only_a_spec_that_asks_for_the_gate_gets_it(load, text, enabled):
    assert cells_of(load(text))[0].job.gate.enabled is enabled


def test_totals_and_gpus_for_each_rank_hold_when_the_matrix_changes_the_nodes(tmp_path):
    path = tmp_path / "totals.yaml"
    path.write_text(
        "workload: {command: x}\nresources: {ntasks: 4, gpus-per-task: 1}\nmatrix: {resources.nodes: [1, 2]}"
    )

    sizes = [(cell.job.resources.ranks, cell.job.resources.gpus) for cell in cells_of(load_job(path))]

    assert sizes == [(4, 4), (4, 2)]
