#!/bin/sh
# Installs bubblewrap on a Linux machine that lacks it, for the tests and the demo.
set -eu
[ "$(uname)" = Linux ] || exit 0
command -v bwrap >/dev/null && exit 0

if command -v apt-get >/dev/null; then install='apt-get update -q && apt-get install -qy bubblewrap'
elif command -v dnf >/dev/null; then install='dnf install -y bubblewrap'
elif command -v pacman >/dev/null; then install='pacman -S --noconfirm bubblewrap'
elif command -v apk >/dev/null; then install='apk add bubblewrap'
else
	echo "bubblewrap is missing; install it with your package manager" >&2
	exit 1
fi

echo "bubblewrap is missing, so it will now be installed as root with: $install"
if [ "$(id -u)" = 0 ]; then exec sh -c "$install"; fi
exec sudo sh -c "$install"
