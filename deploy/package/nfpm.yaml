# dist.sh runs nfpm on this, from a directory that it has laid out.
name: gracebridge
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The gracebridge maintainers
description: Makes a Kubernetes node's shutdown honour its pods' grace periods
license: Apache-2.0
depends: [systemd]
contents:
  - {src: gracebridge, dst: /usr/bin/gracebridge}
  - {src: gracebridge-runc, dst: /usr/bin/gracebridge-runc}
  - {src: gracebridge-runc, dst: /usr/bin/gracebridge-crun, type: symlink}
  - {src: man/*.8.gz, dst: /usr/share/man/man8/}
  - {src: completions/gracebridge.bash, dst: /usr/share/bash-completion/completions/gracebridge}
  - {src: completions/gracebridge.fish, dst: /usr/share/fish/vendor_completions.d/gracebridge.fish}
  - {src: completions/gracebridge.zsh, dst: /usr/share/zsh/vendor-completions/_gracebridge, packager: deb}
  - {src: completions/gracebridge.zsh, dst: /usr/share/zsh/site-functions/_gracebridge, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/gracebridge/copyright}
  - {src: alerts.yaml, dst: /usr/share/gracebridge/alerts.yaml}
  - {src: rbac.yaml, dst: /usr/share/gracebridge/rbac.yaml}
  - {src: operator-role.yaml, dst: /usr/share/gracebridge/operator-role.yaml}
  - {src: remote-control-policy.yaml, dst: /usr/share/gracebridge/remote-control-policy.yaml}
  - {src: CHANGELOG.md, dst: /usr/share/doc/gracebridge/CHANGELOG.md}
# By default this is the name of the machine that builds.
rpm: {buildhost: localhost}
scripts:
  postinstall: ../scripts/postinstall.sh
  preremove: ../scripts/preremove.sh
  postremove: ../scripts/postremove.sh
