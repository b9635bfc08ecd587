"""Where gpuprof keeps its own files and looks for configuration."""

import os
from pathlib import Path

SYSTEM_CONFIG = Path("/etc/gpuprof")


def home() -> Path:
    """The folder for the list of runs, history, caches and fetched tools."""
    if chosen := os.environ.get("GPUPROF_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "gpuprof"


def user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gpuprof"


def packaged(name: str) -> Path:
    """`site_configs` or `jobs`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name
