from pathlib import Path

import pytest

from orchestrator import locations
from orchestrator.errors import UsageError
from orchestrator.spec.load import load_site
from tests.support.command import write_yaml


def add(folder, name, **values):
    (folder / "sites").mkdir(parents=True, exist_ok=True)
    write_yaml(folder / "sites" / f"{name}.yaml", **values)


def test_the_users_site_wins_over_the_systems_and_can_extend_it(monkeypatch, tmp_path):
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", tmp_path / "etc")
    assert load_site("slurm").partition is None
    add(tmp_path / "etc", "slurm", extends="slurm", partition="gpu", env={"A": "1"}, modules=["a"])
    add(locations.user_config(), "slurm", extends="slurm", env={"B": "2"}, modules=["b"])

    site = load_site("slurm")

    assert (site.partition, site.env, site.modules) == ("gpu", {"A": "1", "B": "2"}, ["b"])


def test_without_a_match_the_site_is_this_machine():
    assert load_site().scheduler == "local"


def test_a_misspelt_site_and_a_circle_are_named():
    with pytest.raises(UsageError, match='Did you mean "slurm"'):
        load_site("slrum")
    write_yaml(Path("a.yaml"), extends="b.yaml")
    write_yaml(Path("b.yaml"), extends="a.yaml")
    with pytest.raises(UsageError, match="circle"):
        load_site("a.yaml")
