#!/usr/bin/env bash
# Makes the archives and packages. "make dist" runs it, and sets the variables.
set -euo pipefail

mkdir -p "$DIST"
dist=$(cd "$DIST" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{common/man,common/completions,scripts}
cp deploy/package/{post,pre}*.sh "$work/scripts"
cp LICENSE README.md deploy/prometheus/alerts.yaml deploy/rbac.yaml "$work/common"

CGO_ENABLED=0 go build -trimpath -tags manual -ldflags "-X main.version=$VERSION" -o "$work/generator" ./cmd/gracebridge
"$work/generator" man "$work/common/man"
gzip -9n "$work"/common/man/*
for shell in bash zsh fish; do
	"$work/generator" completion $shell >"$work/common/completions/gracebridge.$shell"
done

# A package's version begins with a digit, and has no hyphen.
package_version=$(sed -E 's/^v//; s/-/+/g; s/^([^0-9]|[0-9a-f]{7,}($|\+))/0~\1/' <<<"$VERSION")
config=$PWD/deploy/package/nfpm.yaml
for arch in $ARCHES; do
	name=gracebridge-$VERSION-linux-$arch
	cp -r "$work/common" "$work/$name"
	make --no-print-directory build GOARCH="$arch" BIN="$work/$name" VERSION="$VERSION"
	tar -C "$work" --owner=0 --group=0 -czf "$dist/$name.tar.gz" "$name"
	for format in deb rpm; do
		(cd "$work/$name" && ARCH=$arch VERSION=$package_version "$NFPM" package --config "$config" --packager $format --target "$dist/")
	done
done

# krew wants a semantic version that begins with v.
plugin_version=$(sed -E '/^v?[0-9]+\.[0-9]+\.[0-9]+/!s/^/0.0.0-g/; s/^v?/v/' <<<"$VERSION")
sed "s/@VERSION@/$plugin_version/" deploy/package/krew.yaml >"$dist/gracebridge.yaml"
for system in $PLUGIN_SYSTEMS; do
	for arch in $ARCHES; do
		name=kubectl-gracebridge-$VERSION-$system-$arch
		make --no-print-directory plugin GOOS="$system" GOARCH="$arch" BIN="$work/$name" VERSION="$VERSION"
		cp LICENSE "$work/$name"
		tar -C "$work/$name" --owner=0 --group=0 -czf "$dist/$name.tar.gz" LICENSE kubectl-gracebridge kubectl_complete-gracebridge
		cat >>"$dist/gracebridge.yaml" <<EOF
    - selector: {matchLabels: {os: $system, arch: $arch}}
      uri: "$RELEASE_URL/$name.tar.gz"
      sha256: "$(sha256sum <"$dist/$name.tar.gz" | cut -d' ' -f1)"
      bin: kubectl-gracebridge
EOF
	done
done
(cd "$dist" && sha256sum -- *.tar.gz *.deb *.rpm >SHA256SUMS)
