"""Real Julia releases, and project files for them."""

import platform

import pytest

from tests.support import tools

LOCAL_UUID = "5d1f6c0e-7b0a-4c53-9d5e-2f8a41c7e901"


def julia(release="current"):
    if release != "current" and platform.machine() != "x86_64":
        pytest.skip("the old Julia is packaged for x86-64 only")
    return tools.prefix(f"julia-{release}") / "bin" / "julia"


def library_dir(release="current"):
    return str(julia(release).parents[1] / "lib" / "julia")


def old_pcre(folder):
    """A folder that holds only a PCRE too old for Julia 1.9."""
    folder.mkdir()
    (folder / "libpcre2-8.so").write_bytes((tools.prefix("old-pcre") / "lib" / "libpcre2-8.so").read_bytes())
    return folder


def project_with(folder, preferences="", manifest="Manifest.toml", **versions):
    """The files that Pkg would leave after adding these packages, which are not installed."""
    folder.mkdir(exist_ok=True)
    uuids = {name: f"00000000-0000-4000-8000-{index:012}" for index, name in enumerate(versions)}
    (folder / "Project.toml").write_text("[deps]\n" + "".join(f'{n} = "{u}"\n' for n, u in uuids.items()))
    entries = [f'[[deps.{n}]]\nuuid = "{uuids[n]}"\nversion = "{v}"\n' for n, v in versions.items() if v]
    (folder / manifest).write_text("".join(['manifest_format = "2.0"\n', *entries]))
    (folder / "LocalPreferences.toml").write_text(preferences)
    return folder


def project_with_local_package(folder, source):
    """A project whose one package, `Local`, has this source and needs no registry."""
    (folder / "Local" / "src").mkdir(parents=True)
    (folder / "Local" / "src" / "Local.jl").write_text(f"module Local\n{source}\nend\n")
    (folder / "Local" / "Project.toml").write_text(f'name = "Local"\nuuid = "{LOCAL_UUID}"\nversion = "0.1.0"\n')
    (folder / "Project.toml").write_text(f'[deps]\nLocal = "{LOCAL_UUID}"\n')
    (folder / "Manifest.toml").write_text(
        f'manifest_format = "2.0"\n[[deps.Local]]\npath = "Local"\nuuid = "{LOCAL_UUID}"\nversion = "0.1.0"\n'
    )
    return folder
