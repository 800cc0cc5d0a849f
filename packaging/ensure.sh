#!/bin/sh
# ensure.sh PROGRAM PACKAGE installs the package on a Linux machine that lacks the program.
set -eu
[ "$(uname)" = Linux ] || exit 0
command -v "$1" >/dev/null && exit 0

if command -v apt-get >/dev/null; then install="apt-get update -q && apt-get install -qy --install-recommends $2"
elif command -v dnf >/dev/null; then install="dnf install -y $2"
elif command -v pacman >/dev/null; then install="pacman -S --noconfirm $2"
else
	echo "$1 is missing; install $2 with your package manager" >&2
	exit 1
fi

echo "$1 is missing, so it will now be installed as root with: $install"
if [ "$(id -u)" = 0 ]; then exec sh -c "$install"; fi
exec sudo sh -c "$install"
