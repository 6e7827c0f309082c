#!/usr/bin/env bash
# Unpacks OpenSSH, a container runtime and Kubernetes into the folder $1, for the tests of hosts. It installs nothing.
# Needs Debian or Ubuntu, and micromamba.
set -euo pipefail

DEBIAN=(openssh-server openssh-client libwrap0 containerd runc containernetworking-plugins busybox-static)
CONDA=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)
folder=$1
wanted="${DEBIAN[*]} ${CONDA[*]}"
[[ $(cat "$folder/.installed" 2>/dev/null) == "$wanted" ]] && exit

if ! command -v micromamba >/dev/null; then
  echo "The tests of hosts get Kubernetes from conda-forge, which needs micromamba. Install that, and try again." >&2
  exit 1
fi
echo "Fetching OpenSSH and Kubernetes…" >&2
rm -rf "$folder"
mkdir -p "$folder/apt/partial"
apt=(apt-get -qq -o "Dir::State::Lists=$folder/apt" -o "Dir::Cache=$folder/apt" -o "APT::Sandbox::User=$(id -un)")
(cd "$folder/apt" && "${apt[@]}" update && "${apt[@]}" download "${DEBIAN[@]}")
for package in "$folder"/apt/*.deb; do dpkg --extract "$package" "$folder/debian"; done
rm -r "$folder/apt"
micromamba create --yes --quiet --prefix "$folder/conda" --override-channels --channel conda-forge "${CONDA[@]}"
chmod -R a+rX "$folder"
echo "$wanted" >"$folder/.installed"
