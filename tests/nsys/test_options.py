import subprocess

import pytest

from orchestrator.nsys.options import profile_options
from orchestrator.nsys.tool import identify
from orchestrator.spec.job import Profile
from tests.support import tools


@pytest.mark.parametrize("version", tools.NSYS_VERSIONS)
def test_every_version_accepts_the_options_fitted_to_it(version, tmp_path):
    nsys = identify(tools.nsys(version))
    options = profile_options(nsys, None, ["cuda", "nvtx"], Profile(capture="cuda-api", duration=60))

    done = subprocess.run(nsys.command("profile", *options, "touch", "ran"), env=nsys.environment(tmp=tmp_path))

    assert (done.returncode, (tmp_path / "ran").exists()) == (0, True)
    assert {"--cuda-graph-trace=node", "--capture-range-end=stop", "--kill=none", "--wait=primary"} <= set(options)


@pytest.mark.parametrize(
    "typed", ["-s process-tree -t osrt", "--sample process-tree --trace=osrt", "-sprocess-tree -tosrt"]
)
def test_the_users_options_replace_gpuprofs(typed):
    options = profile_options(None, None, ["cuda"], Profile(nsys_args=typed))

    assert [option for option in options if option.startswith(("--sample", "--trace"))] == [
        "--sample=process-tree",
        "--trace=osrt",
    ]
