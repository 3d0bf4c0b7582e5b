#!/usr/bin/env bash
# Installs what building and running the test node needs, on Debian or Ubuntu.
set -euo pipefail

missing=()
for package in qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs libseccomp-dev pkg-config gcc; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
	if [ "$(id -u)" != 0 ]; then
		echo "The test node needs root to install: ${missing[*]}" >&2
		exit 1
	fi
	# An unrelated source that fails to update must not stop the install.
	apt-get update -q || true
	DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
fi

if ! command -v micromamba >/dev/null; then
	echo "The test node takes Kubernetes from conda-forge: put micromamba on the PATH." >&2
	exit 1
fi
