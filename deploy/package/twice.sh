#!/usr/bin/env bash
# Builds the release in two clones of the latest commit, under different umasks, and fails if the checksums differ.
set -euo pipefail

source=$(git rev-parse --show-toplevel)
clones=$(mktemp -d)
trap 'rm -rf "$clones"' EXIT
for mask in 022 077; do
	umask $mask
	git clone --quiet "file://$source" "$clones/$mask"
	make -C "$clones/$mask" dist
done
for kind in .deb .rpm .tgz .cdx.json gracebridge-image- gracebridge-runc- kubectl-gracebridge-; do
	grep -qF "$kind" "$clones/022/dist/SHA256SUMS" || { echo "the release has no $kind" >&2; exit 1; }
done
diff "$clones"/{022,077}/dist/SHA256SUMS
echo "The two builds are identical."
