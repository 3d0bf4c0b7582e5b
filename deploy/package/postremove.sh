#!/bin/sh
# With a record, gracebridge has been installed again in another way.
if [ "$1" = purge ] && [ ! -e /var/lib/gracebridge/install.json ]; then
	rm -rf /var/lib/gracebridge /etc/gracebridge/config.yaml
	rmdir /etc/gracebridge 2>/dev/null
fi
case "$1" in remove | 0) ;; *) exit 0 ;; esac

# uninstall leaves this when containers may still call the wrapper or the hook.
if [ -e /run/gracebridge/stand-in ]; then
	mv /run/gracebridge/stand-in /usr/bin/gracebridge-runc
	ln -sf gracebridge-runc /usr/bin/gracebridge-crun
fi
