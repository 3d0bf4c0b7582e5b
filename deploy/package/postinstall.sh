#!/bin/sh
# dpkg also calls this to undo a removal that was refused.
case "$1" in abort-*) exit 0 ;; esac

if [ ! -e /var/lib/gracebridge/install.json ]; then
	echo "Run 'gracebridge install' to protect this node."
elif [ -d /run/systemd/system ]; then
	# If the new daemon is bad, this leaves kubelet on the runtime, which is no
	# reason to stop the other packages' upgrades.
	/usr/bin/gracebridge install || echo "gracebridge: see above, then run 'gracebridge install' again." >&2
fi
