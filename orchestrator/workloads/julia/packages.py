"""What a Julia project's files say about the packages that it will load."""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.text import version_tuple

_PROJECT_FILES = ("JuliaProject.toml", "Project.toml")
_PREFERENCE_FILES = ("JuliaLocalPreferences.toml", "LocalPreferences.toml")


@dataclass(frozen=True)
class Packages:
    versions: dict[str, str] = field(default_factory=dict)
    """Empty text for a package whose version no manifest has settled yet."""
    preferences: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.versions

    def version(self, name: str) -> tuple[int, ...]:
        return version_tuple(self.versions.get(name, ""))

    @property
    def mpi_binary(self) -> str | None:
        """`system`, or the package with MPI.jl's own library. Before 0.20 only its build knew."""
        if "MPI" not in self or () < self.version("MPI") < (0, 20):
            return None
        return str(self.preferences.get("MPIPreferences", {}).get("binary", "MPICH_jll"))

    @property
    def mpi_family(self) -> Literal["openmpi", "mpich"] | None:
        library = self.mpi_binary
        if library == "system":
            library = str(self.preferences["MPIPreferences"].get("abi"))
        if library in ("OpenMPI", "OpenMPI_jll"):
            return "openmpi"
        return "mpich" if library in ("MPICH", "MPICH_jll") else None

    @property
    def uses_local_toolkit(self) -> bool:
        runtime = self.preferences.get("CUDA_Runtime_jll", {})
        return str(runtime.get("local")).lower() == "true" or runtime.get("version") == "local"


def read(load_path: Iterable[Path], julia_version: str = "") -> Packages:
    """As in Julia, an earlier entry of the load path wins. Pkg, not this, reports a damaged file."""
    packages = Packages()
    for file in filter(None, map(_project_file, reversed(list(load_path)))):
        project = _toml(file)
        packages.versions.update(dict.fromkeys(_table(project, "deps"), ""))
        packages.versions.update(_versions(_first(_manifest_files(file, project, julia_version))))
        local = _first(file.with_name(name) for name in _PREFERENCE_FILES)
        for source in (_table(project, "preferences"), local):
            for name in source:
                packages.preferences.setdefault(name, {}).update(_table(source, name))
    return packages


def _project_file(entry: Path) -> Path | None:
    return next((path for path in (entry, *(entry / n for n in _PROJECT_FILES)) if path.is_file()), None)


def _manifest_files(file: Path, project: dict[str, Any], julia_version: str) -> Iterator[Path]:
    if isinstance(named := project.get("manifest"), str):
        yield file.parent / named
    minor = ".".join(julia_version.split(".")[:2])
    workspaces = (up for up in file.parents[1:] if "workspace" in _first(up / n for n in _PROJECT_FILES))
    for folder in (file.parent, *workspaces):
        for ending in (f"-v{minor}", ""):
            yield from (folder / f"{stem}{ending}.toml" for stem in ("JuliaManifest", "Manifest"))


def _versions(manifest: dict[str, Any]) -> dict[str, str]:
    entries = _table(manifest, "deps") or manifest  # Before Julia 1.7 they were at the top level.
    return {
        name: str(entry[0].get("version", ""))
        for name, entry in entries.items()
        if isinstance(entry, list) and entry and isinstance(entry[0], dict)
    }


def _first(paths: Iterable[Path]) -> dict[str, Any]:
    return next(filter(None, map(_toml, paths)), {})


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := document.get(key), dict) else {}
