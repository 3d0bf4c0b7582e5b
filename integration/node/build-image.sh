#!/usr/bin/env bash
# Builds the test node's kernel, initrd and disk, and prints their directory.
# With the argument "newer", the node has the newer Debian. With "conformance", the
# script builds critest and busybox instead, with "amazon", Amazon's metadata mock, with
# "csi", kubernetes-csi's mock driver and registrar, and with "control-plane", only Kubernetes's own programs.
# Each part is cached under a key made of its recipe and its pinned versions.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
. "$here/../../versions.mk"
cache=${GRACEBRIDGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gracebridge}
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

# cached RECIPE ARG... runs RECIPE in a new directory, once, and prints the directory.
cached() {
	local dir
	dir=$cache/$1-$({ declare -f "$1"; echo "$@"; } | sha256sum | cut -c1-12)
	if [ ! -d "$dir" ]; then
		echo "building $dir" >&2
		rm -rf "$dir.part"
		mkdir "$dir.part"
		(set -e; cd "$dir.part"; "$@") >&2 9>&-
		mv "$dir.part" "$dir"
	fi
	echo "$dir"
}
shopt -s inherit_errexit

debian() {
	local packages=(
		systemd systemd-sysv dbus udev kmod procps iproute2 iptables busybox-static
		tiny-initramfs linux-image-cloud-amd64 nfs-kernel-server
		containernetworking-plugins libseccomp2 containerd runc crun conmon kexec-tools
	)
	mmdebstrap --quiet --variant=minbase --include="${packages[*]}" \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--customize-hook='chroot "$1" sh -c "mktirfs -o /boot/initrd -m no -M no \
			--include-modules=virtio_pci,virtio_blk,virtio_console \$(ls /lib/modules)"' \
		"$1" root.tar
}

runtime() {
	export GOBIN=$PWD
	for program in containerd containerd-shim-runc-v2 ctr; do
		CGO_ENABLED=0 go install -ldflags=-s -tags no_btrfs "github.com/containerd/containerd/v2/cmd/$program@$1"
	done
	CGO_ENABLED=1 go install -ldflags=-s -tags seccomp "github.com/opencontainers/runc@$2"
}

crictl() {
	GOBIN=$PWD CGO_ENABLED=0 go install -ldflags=-s "sigs.k8s.io/cri-tools/cmd/crictl@$1"
}

amazon() {
	GOBIN=$PWD CGO_ENABLED=0 go install -ldflags=-s "github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@$1"
}

# The registrar's module has replace directives, which go install refuses.
csi() {
	GOBIN=$PWD CGO_ENABLED=0 go install -ldflags=-s "github.com/kubernetes-csi/csi-test/v4/cmd/mock-driver@$1"
	local registrar=github.com/kubernetes-csi/node-driver-registrar/cmd/csi-node-driver-registrar
	go mod init csi
	go get "$registrar@$2"
	CGO_ENABLED=0 go build -ldflags=-s -o registrar $registrar
}

kubernetes() {
	micromamba create --yes --quiet --prefix "$PWD/env" --channel conda-forge \
		"kubernetes-node=$1" "kubernetes-server=$1" "kubernetes-client=$1" "etcd=$2" "kubernetes-helm=$3"
	cp env/bin/{kubelet,kubeadm,kubectl,kube-apiserver,kube-controller-manager,kube-scheduler,etcd,helm} .
	rm -rf env
}

critest() {
	go mod init conformance
	go get -t "sigs.k8s.io/cri-tools/cmd/critest@$1"
	CGO_ENABLED=0 go test -c -vet=off -ldflags=-s -o critest sigs.k8s.io/cri-tools/cmd/critest
}

# Not busybox-static, whose shell runs a command even if its file is masked.
busybox() {
	mmdebstrap --quiet --variant=extract --include=busybox "$1" debian
	mkdir -p root/{bin,lib,lib64}
	cp debian/bin/busybox root/bin/
	cp -L debian/lib/x86_64-linux-gnu/{libc.so.6,libresolv.so.2} root/lib/
	cp -L debian/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 root/lib64/
	chroot root /bin/busybox --list | grep -vx busybox | xargs -I{} ln root/bin/busybox root/bin/{}
	tar -C root -cf busybox.tar bin lib lib64
	rm -rf debian root
}

# Debian's Redis and PostgreSQL with a shell and their libraries, and an empty database.
databases() {
	local postgres=/usr/lib/postgresql/15/bin
	local programs=(/bin/dash /usr/bin/tini /usr/bin/redis-server /usr/bin/redis-cli "$postgres"/{postgres,psql})
	mmdebstrap --quiet --variant=extract --include=dash,tini,redis-server,postgresql-15 "$1" debian
	mkdir -p debian/{dev,postgres} root/{etc,tmp}
	install -m 666 /dev/null debian/dev/null
	ln -sf dash debian/bin/sh
	echo postgres:x:999:999::/postgres:/bin/sh | tee debian/etc/passwd >root/etc/passwd
	chown 999:999 debian/postgres
	chroot --userspec=999:999 debian $postgres/initdb --no-sync --no-locale --auth=trust --wal-segsize=1 /postgres
	for program in "${programs[@]}"; do
		echo "$program"
		chroot debian /lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 --list "$program" | grep -o '=> /[^ ]*' | cut -c4-
	done | sort -u | sed 's#^/##' | (cd debian && xargs cp -L --parents -t ../root)
	install -D debian/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 root/lib64/ld-linux-x86-64.so.2
	(cd debian && cp -a --parents postgres bin/sh usr/share/postgresql/15/timezonesets ../root)
	mkdir -p root/usr/lib/postgresql/15/lib root/usr/share/zoneinfo
	sed -i -E '/^(log_)?timezone/d' root/postgres/postgresql.conf
	chmod 1777 root/tmp
	tar -C root --numeric-owner -cf databases.tar .
	rm -rf debian root
}

disk() {
	local debian=$1 runtime=$2 crictl=$3 kubernetes=$4 databases=$5
	mkdir root
	tar -C root -xf "$debian/root.tar"
	mv root/boot/vmlinuz-* kernel
	mv root/boot/initrd initrd
	# Debian's containerd and runc stay in /usr, behind these on the PATH.
	cp "$runtime"/* "$crictl"/* "$kubernetes/kubelet" root/usr/local/bin/
	ln -s "$kubernetes" control-plane
	mkdir -p root/srv/databases
	tar -C root/srv/databases --numeric-owner -xf "$databases/databases.tar"
	# A scenario starts only the services that it asks for.
	rm -rf root/etc/systemd/system/{multi-user,timers,remote-fs,getty}.target.wants
	cp -r "$here/rootfs/." root/
	mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d root disk.raw 4G
	rm -rf root
}

if [ "${1-}" = conformance ]; then
	cached critest "$CRI_TOOLS_VERSION"
	cached busybox "$DEBIAN_SUITE"
	exit
fi
if [ "${1-}" = amazon ]; then
	cached amazon "$EC2_METADATA_MOCK_VERSION"
	exit
fi
if [ "${1-}" = csi ]; then
	cached csi "$CSI_TEST_VERSION" "$CSI_REGISTRAR_VERSION"
	exit
fi
if [ "${1-}" = control-plane ]; then
	cached kubernetes "$KUBERNETES_VERSION" "$ETCD_VERSION" "$HELM_VERSION"
	exit
fi
suite=$DEBIAN_SUITE
[ "${1-}" != newer ] || suite=$NEWER_DEBIAN_SUITE
debian=$(cached debian "$suite")
runtime=$(cached runtime "$CONTAINERD_VERSION" "$RUNC_VERSION")
crictl=$(cached crictl "$CRI_TOOLS_VERSION")
kubernetes=$(cached kubernetes "$KUBERNETES_VERSION" "$ETCD_VERSION" "$HELM_VERSION")
databases=$(cached databases "$DEBIAN_SUITE")
overlay=$(cd "$here/rootfs" && find . -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
cached disk "$debian" "$runtime" "$crictl" "$kubernetes" "$databases" "$overlay"
