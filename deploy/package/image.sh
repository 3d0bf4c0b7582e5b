#!/usr/bin/env bash
# Makes the Helm chart's image. "make image" runs it, and sets the variables.
. deploy/package/common.sh

for arch in $ARCHES; do
	make --no-print-directory build plugin GOOS=linux GOARCH="$arch" BIN="$work/$arch" VERSION="$VERSION"
done
CGO_ENABLED=0 go run -trimpath ./deploy/image -bin "$work" -out "$work/layout" -version "$VERSION" $ARCHES
pack "$work/layout" oci-layout index.json blobs >"$dist/gracebridge-image-$VERSION.tar"
