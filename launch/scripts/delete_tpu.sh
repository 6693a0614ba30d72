#!/usr/bin/env bash
# Deletes a TPU that create_tpu.sh or supervise.py created, and its queued resource if it has one.
#
#   delete_tpu.sh --tpu=NAME --zone=ZONE --project=PROJECT [--dry_run]
#
# Any other TPU is refused. To keep the steps since the last checkpoint, `run.sh stop` first.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

for flag in "$@"; do common_flag "$flag"; done
check_flags

check_label() {
  [[ $dry_run || $1 == biggan-tpu ]] ||
    fail "biggan-tpu did not create the TPU $tpu, so it is kept. To delete it, use gcloud."
}

[[ ! $dry_run ]] || echo '# If it is labelled created-by=biggan-tpu, whichever of these applies:'
if label=$(describe queued-resources 'tpu.nodeSpec[0].node.labels.created-by' 2>/dev/null); then
  check_label "$label"
  run gcloud compute tpus queued-resources delete "$tpu" "${place[@]}" --force
  [[ $dry_run ]] || exit 0
fi
label=$(describe tpu-vm labels.created-by)
check_label "$label"
run gcloud compute tpus tpu-vm delete "$tpu" "${place[@]}"
