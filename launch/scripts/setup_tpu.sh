#!/usr/bin/env bash
# Copies this code to ~/biggan-tpu on a TPU VM, and installs what it needs beside the VM's own
# TensorFlow.
#
#   setup_tpu.sh --tpu=NAME --zone=ZONE --project=PROJECT [--dry_run]

# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

for flag in "$@"; do common_flag "$flag"; done
check_flags

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[[ -f $root/Makefile ]] || fail "$root has no Makefile. Run this from a checkout of biggan-tpu."
files=()
for path in "$root"/{Makefile,scripts,*.toml,requirements*.txt,*.py,*/__init__.py}; do
  [[ -e $path ]] || continue
  path=${path#"$root"/}
  files+=("${path%/__init__.py}")
done

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
run tar -czf "$scratch/code.tar.gz" --exclude=__pycache__ -C "$root" "${files[@]}"
run gcloud compute tpus tpu-vm scp "$scratch/code.tar.gz" "$tpu:biggan-tpu.tar.gz" \
  "${place[@]}" --worker=0
on_vm 'mkdir -p biggan-tpu && tar -xzf biggan-tpu.tar.gz -C biggan-tpu &&
bash biggan-tpu/launch/scripts/job.sh setup'
