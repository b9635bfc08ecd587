"""Real Lmod and real Environment Modules."""

import os
from pathlib import Path

import pytest

from orchestrator.environment import modules
from tests.support import require, tools
from tests.support.runs import Run, site, spec


@pytest.fixture(params=["lmod", "environment-modules"])
def init(request, tmp_path, monkeypatch):
    """The script that defines `module`, where gpuprof cannot find it alone."""
    folder = tmp_path / "modules"
    folder.mkdir()
    (folder / "tool").write_text("#%Module\nsetenv TOOL {a b}\nprepend-path PATH /tool/bin\nputs stderr hello\n")
    (folder / "poison").write_text(f"#%Module\nsetenv PYTHONHOME /nowhere\nsetenv PYTHONPATH {folder}\n")
    (folder / "picky").write_text('#%Module\nif {[info hostname] eq "n2"} {error "not here"}\n')
    monkeypatch.setenv("MODULEPATH", str(folder))
    if request.param == "lmod":
        require(Path("/usr/share/lmod/lmod/init/bash").exists(), "Lmod", "install lmod")
        return None
    return str(tools.prefix("modules") / "init" / "bash")


def test_modules_change_a_copy_of_the_environment(init):
    env = modules.load(["tool"], os.environ, init)

    assert (env["TOOL"], env["PATH"].split(":")[0]) == ("a b", "/tool/bin")
    assert "TOOL" not in os.environ


def test_the_module_that_fails_is_the_one_named(init):
    with pytest.raises(modules.ModuleError) as raised:
        modules.load(["tool", "absent", "poison"], os.environ, init)
    assert raised.value.module == "absent"


@pytest.mark.parametrize("init", ["lmod"], indirect=True)
def test_the_build_and_the_ranks_get_the_modules_and_gpuprof_does_not(cluster, nsys, init, tmp_path):
    (tmp_path / "modules" / "msgspec.py").write_text("raise SystemExit('a module reached gpuprof')")
    say = "echo $TOOL $PYTHONHOME"
    run = Run(spec(["sh", "-c", say], 1, 2, workload={"build": say}, modules=["poison"]), site(modules=["tool"]))

    summary = run.wait()

    assert [run.log(name) for name in ("build", "rank0", "rank1")] == ["a b /nowhere\n"] * 3
    assert not summary.found("mpi-unproven")


def test_a_load_that_fails_on_one_node_stops_the_run_and_names_both(cluster, nsys, init):
    summary = Run(spec(["touch", "ran"], 2, modules=["tool", "picky"]), site(module_init=init)).wait(expect=4)

    [failure] = summary.found("module-load-failed")
    assert (failure["host"], '"picky"' in failure["evidence"]) == ("n2", True)
    assert not Path("ran").exists()
