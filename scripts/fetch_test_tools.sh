#!/usr/bin/env bash
# Gets what the tests drive. Debian's Prometheus and nginx are only unpacked into a folder: installing them would start
# services. Chromium needs its libraries, so it is installed, which takes root.
# Where that is not possible, the tests that need them skip and say so.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
command -v apt-get >/dev/null || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")

has() { command -v "$1" >/dev/null; }

if has prometheus && has promtool && has nginx && has chromium; then
    exit
fi
if ! "${apt[@]}" update; then
    echo "Prometheus, nginx and Chromium could not be fetched" >&2
    exit
fi
# From Debian 13 on, promtool is in a package of its own.
for tool in prometheus promtool nginx; do
    has "$tool" || [ -e "$folder/usr/bin/$tool" ] ||
        (cd "$work" && "${apt[@]}" download "$tool" && dpkg -x "$tool"_*.deb "$folder") || echo "$tool could not be fetched" >&2
done
if [ -e "$folder/usr/sbin/nginx" ]; then
    mkdir -p "$folder/usr/bin"
    ln -sf ../sbin/nginx "$folder/usr/bin/nginx"
fi
if ! has chromium; then
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --yes --no-install-recommends chromium fonts-dejavu-core >/dev/null ||
        echo "Chromium could not be installed" >&2
fi
