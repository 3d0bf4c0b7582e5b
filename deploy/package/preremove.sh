#!/bin/sh
# dpkg says "remove", and rpm 0, unless this is an upgrade.
case "$1" in remove | 0) ;; *) exit 0 ;; esac

# A failure stops the removal: kubelet or the runtime may still need the programs.
if [ -d /run/systemd/system ] || [ -e /var/lib/gracebridge/install.json ]; then
	exec /usr/bin/gracebridge uninstall
fi
