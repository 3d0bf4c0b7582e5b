#!/usr/bin/env bash
# Makes the archives, the packages, the chart and the SBOMs. "make dist" runs it, and sets the variables.
. deploy/package/common.sh

if ! [[ $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]]; then
	echo "VERSION must be one such as 1.2.3 or 1.2.3-rc.1, and is $VERSION" >&2
	exit 1
fi

# sbom PROGRAM PLATFORM lists the modules that are linked into a program.
sbom() {
	"$CYCLONEDX" bin -json -std -noserial -notimestamp -version "v$VERSION" -output "$dist/${1##*/}-$VERSION-$2.cdx.json" "$1"
}

mkdir -p "$work"/{common/man,common/completions,scripts}
install -m 755 deploy/package/{post,pre}*.sh "$work/scripts"
install -m 644 LICENSE README.md CHANGELOG.md deploy/prometheus/alerts.yaml deploy/{rbac,remote-control-policy,operator-role}.yaml "$work/common"

CGO_ENABLED=0 go build -trimpath -tags manual -ldflags "-X main.version=$VERSION" -o "$work/generator" ./cmd/gracebridge
"$work/generator" man "$work/common/man"
gzip -9n "$work"/common/man/*
for shell in bash zsh fish; do
	"$work/generator" completion $shell >"$work/common/completions/gracebridge.$shell"
done

config=$PWD/deploy/package/nfpm.yaml
for arch in $ARCHES; do
	name=gracebridge-$VERSION-linux-$arch
	cp -r "$work/common" "$work/$name"
	make --no-print-directory build GOARCH="$arch" BIN="$work/$name" VERSION="$VERSION"
	pack "$work" "$name" | gzip -n >"$dist/$name.tar.gz"
	sbom "$work/$name/gracebridge" "linux-$arch"
	sbom "$work/$name/gracebridge-runc" "linux-$arch"
	for format in deb rpm; do
		# With a tilde, a release candidate sorts before its release.
		(cd "$work/$name" && ARCH=$arch VERSION=${VERSION/-/\~} "$NFPM" package --config "$config" --packager $format --target "$dist/")
	done
done

sed "s/@VERSION@/v$VERSION/" deploy/package/krew.yaml >"$dist/gracebridge.yaml"
for system in $PLUGIN_SYSTEMS; do
	for arch in $ARCHES; do
		name=kubectl-gracebridge-$VERSION-$system-$arch
		make --no-print-directory plugin GOOS="$system" GOARCH="$arch" BIN="$work/$name" VERSION="$VERSION"
		cp LICENSE "$work/$name"
		pack "$work/$name" LICENSE kubectl-gracebridge kubectl_complete-gracebridge | gzip -n >"$dist/$name.tar.gz"
		sbom "$work/$name/kubectl-gracebridge" "$system-$arch"
		cat >>"$dist/gracebridge.yaml" <<MANIFEST
    - selector: {matchLabels: {os: $system, arch: $arch}}
      uri: "$RELEASE_URL/$name.tar.gz"
      sha256: "$(sha256sum <"$dist/$name.tar.gz" | cut -d' ' -f1)"
      bin: kubectl-gracebridge
MANIFEST
	done
done

cp -r deploy/helm/gracebridge "$work"
sed -i "s/^version: &version .*/version: \&version $VERSION/" "$work/gracebridge/Chart.yaml"
(cd "$work" && pack . $(find gracebridge -type f | sort)) | gzip -n >"$dist/gracebridge-$VERSION.tgz"

(cd "$dist" && sha256sum -- *.tar *.tar.gz *.tgz *.deb *.rpm *.cdx.json >SHA256SUMS)
