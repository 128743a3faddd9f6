#!/bin/sh
# Removes the program and its unit. The data, the configuration and the user that owns them stay.
# usage: uninstall.sh [--root DIR]
set -eu

root=''
case ${1-} in
--root) root=${2:?needs a folder} ;;
'') [ "$(id -u)" = 0 ] || { echo "uninstall.sh: run this as root" >&2 && exit 1; } ;;
*) echo "usage: uninstall.sh [--root DIR]" >&2 && exit 2 ;;
esac

units=$root/etc/systemd/system
managed() { [ -z "$root" ] && [ -d /run/systemd/system ]; }

if managed && [ -e "$units/cxr-daemon.service" ]; then systemctl disable --now cxr-daemon; fi
rm -rf "$root/opt/cxr-daemon"
rm -f "$root/usr/local/bin/cxr-daemon" "$units/cxr-daemon.service"
rm -f "$units/cxr-daemon-gpu.service" "$units/cxr-daemon.service.d/gpu.conf"
if managed; then systemctl daemon-reload; fi
echo "Removed. $root/var/lib/cxr-daemon and $root/etc/cxr-daemon are kept."
