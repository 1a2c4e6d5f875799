#!/usr/bin/env bash
# Installs the project that holds this script into ~/venv, at the pinned versions, on Ubuntu or Debian.
# With the argument "torch", also what training needs. Running it again is harmless.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! python3 -c 'import ensurepip' 2>/dev/null; then
  # On first boot, cloud-init is still choosing apt's mirror, and automatic updates may hold apt's lock.
  if command -v cloud-init >/dev/null; then sudo cloud-init status --wait || true; fi
  for _ in $(seq 30); do
    sudo apt-get update -qq && sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq python3-venv && break
    sleep 5
  done
fi

wanted=(--editable '.[video,hdf5,las,azure]')
if [[ ${1:-} == torch ]]; then wanted=(torch==2.13.0 --editable '.[torch,video,hdf5,las,azure]'); fi
if [[ ! -x ~/venv/bin/pip ]]; then
  # uv takes the Python of .python-version from this machine, or downloads it.
  python3 -m venv ~/uv
  ~/uv/bin/pip install --quiet --no-cache-dir uv
  ~/uv/bin/uv venv --quiet --no-cache --seed --clear ~/venv
fi
~/venv/bin/pip install --quiet --no-cache-dir --constraint constraints.txt "${wanted[@]}"

# The launcher runs every command in a shell that has read this file.
path='export PATH="$HOME/venv/bin:$PATH"'
grep -qsxF "$path" ~/.bashrc || echo "$path" >>~/.bashrc

~/venv/bin/python cluster/compile_kernels.py
