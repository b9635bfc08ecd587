#!/bin/bash
# Installs the Debian packages that the tests need, as root, without starting their services.
# Anywhere else it says what is missing, and the tests that need it are skipped.
set -euo pipefail
mapfile -t wanted <"$(dirname "$0")/packages"
if ! command -v dpkg-query >/dev/null; then
    echo "Tests of Slurm, modules, MPI and pages are skipped unless these, by their Debian names, are installed:"
    echo "  ${wanted[*]}"
    exit 0
fi
missing=()
for package in "${wanted[@]}"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0
if [ "$(id -u)" != 0 ] || ! grep -qx ID=debian /etc/os-release; then
    echo "Some tests will be skipped. To enable them, as root:"
    echo "  apt-get install --no-install-recommends ${missing[*]}"
    exit 0
fi
policy=/usr/sbin/policy-rc.d
if [ -e $policy ]; then
    mv $policy $policy.kept
    trap 'mv $policy.kept $policy' EXIT
else
    trap 'rm -f $policy' EXIT
fi
printf '#!/bin/sh\nexit 101\n' >$policy  # 101 tells packages not to start their services.
chmod +x $policy
echo "Installing ${missing[*]}"
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
