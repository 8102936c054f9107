#!/usr/bin/env bash
# Unpacks Debian's Prometheus into a folder, for the tests. Installing it would start a service.
# Where that is not possible, the tests that need it skip and say so.
set -euo pipefail
folder=$1

if ! command -v prometheus >/dev/null && command -v apt-get >/dev/null; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir "$work/lists" "$work/lists/partial"
    apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    if (cd "$work" && "${apt[@]}" update && "${apt[@]}" download prometheus); then
        dpkg -x "$work"/prometheus_*.deb "$folder"
    else
        echo "Prometheus could not be fetched" >&2
    fi
    exit
fi
mkdir -p "$folder"
