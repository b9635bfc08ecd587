"""Loading environment modules in a child shell, so that gpuprof's own process never gets them."""

from collections.abc import Mapping, Sequence

from orchestrator.environment import process
from orchestrator.errors import GpuprofError

_TIMEOUT_S = 120
_SHELL_OWN = ("_", "SHLVL", "PWD", "OLDPWD")
_INIT_SCRIPTS = (
    "/etc/profile.d/lmod.sh",
    "/etc/profile.d/z00_lmod.sh",
    "/etc/profile.d/modules.sh",
    "/usr/share/lmod/lmod/init/bash",
    "/usr/share/modules/init/bash",
    "/usr/share/Modules/init/bash",
    "/opt/cray/pe/lmod/lmod/init/bash",
)
# One module at a time: after "module load good bad", Lmod and Environment Modules keep different things.
# Standard output gets a zero byte for each module that loaded, and then the environment.
_SCRIPT = rf"""
exec 3>&1 1>&2
gpuprof_init=$1; shift; gpuprof_modules=("$@"); set --
if [ -n "$gpuprof_init" ]; then
    . "$gpuprof_init"
else
    for gpuprof_init in "${{MODULESHOME:-/nonexistent}}/init/bash" {" ".join(_INIT_SCRIPTS)}; do
        declare -F module >/dev/null && break
        [ -r "$gpuprof_init" ] && . "$gpuprof_init"
    done
fi
if ! type module >/dev/null 2>&1; then
    echo 'There is no "module" command. Set module_init in the site config to the script that defines it.'
    exit 1
fi
for gpuprof_module in "${{gpuprof_modules[@]}}"; do
    module load "$gpuprof_module" || exit 1
    printf '\0' >&3
done
/usr/bin/env -0 >&3
"""


class ModuleError(GpuprofError):
    def __init__(self, module: str, reason: str) -> None:
        super().__init__(f'The module "{module}" did not load: {reason}')
        self.module = module


def load(modules: Sequence[str], env: Mapping[str, str], init: str | None = None) -> dict[str, str]:
    """`env` after loading the modules in order."""
    if not modules:
        return dict(env)
    result = process.run(["bash", "-c", _SCRIPT, "modules", init or "", *modules], timeout_s=_TIMEOUT_S, env=env)
    if not result.ok:
        failed = modules[min(result.stdout.count("\0"), len(modules) - 1)]
        reason = f"no answer in {_TIMEOUT_S} s." if result.timed_out else " ".join(result.stderr.split())[:400]
        raise ModuleError(failed, reason)
    loaded = dict(entry.split("=", 1) for entry in result.stdout.split("\0") if "=" in entry)
    kept = {name: env[name] for name in _SHELL_OWN if name in env}
    return {name: value for name, value in loaded.items() if name not in _SHELL_OWN} | kept
