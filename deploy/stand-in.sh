#!/bin/sh
# Left by "gracebridge uninstall" for containers that were created through this
# path. It can be deleted once they are gone, as they are after a reboot.
[ "${1-}" != hook ] || exit 0
PATH=/etc/gracebridge:$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
case $0 in
*crun) ;;
*) ! command -v runc >/dev/null || exec runc "$@" ;;
esac
exec crun "$@"
