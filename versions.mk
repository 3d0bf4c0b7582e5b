# The tools that the build and the tests fetch, but for Debian's packages. Both make and sh read this file.
GOLANGCI_LINT_VERSION=v2.15.0
NFPM_VERSION=v2.48.0
CONTAINERD_VERSION=v2.4.2
RUNC_VERSION=v1.5.3
CRI_TOOLS_VERSION=v1.37.0
KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.4.16
HELM_VERSION=4.2.0
DEBIAN_SUITE=bookworm
NEWER_DEBIAN_SUITE=trixie
