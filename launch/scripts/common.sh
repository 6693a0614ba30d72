# shellcheck shell=bash
# What the scripts share: the flags that name a TPU, the dry run, and the way through ssh.
set -euo pipefail

tpu='' zone='' project='' dry_run=''

fail() {
  printf 'Error: %s\n' "$1" >&2
  exit 2
}

# A script's help is the comment at its top.
show_help() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
  exit 0
}

common_flag() {
  case $1 in
    --tpu=*) tpu=${1#*=} ;;
    --zone=* | --tpu[-_]zone=*) zone=${1#*=} ;;
    --project=* | --gcp[-_]project=*) project=${1#*=} ;;
    --dry[-_]run) dry_run=1 ;;
    -h | --help) show_help ;;
    *) fail "'$1' is not known. Write each flag as --name=value; --help lists them." ;;
  esac
}

check_flags() {
  [[ $tpu && $zone && $project ]] || fail 'Give --tpu=NAME, --zone=ZONE and --project=PROJECT.'
  [[ $tpu =~ ^[A-Za-z0-9][A-Za-z0-9_-]*$ ]] ||
    fail "--tpu='$tpu' is not a TPU's name. Use letters, digits and hyphens."
  [[ $dry_run ]] || command -v gcloud >/dev/null ||
    fail 'gcloud was not found. Install the Google Cloud CLI.'
  place=("--zone=$zone" "--project=$project" --quiet)
}

# Prints words so that any POSIX shell reads the same words back.
quoted() {
  local word words=() quote="'" escaped="'\\''"
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_@%+=:,./-]+$ ]] || word=$quote${word//$quote/$escaped}$quote
    words+=("$word")
  done
  printf '%s' "${words[*]}"
}

run() {
  if [[ $dry_run ]]; then
    printf '%s\n' "$(quoted "$@")"
  else
    "$@"
  fi
}

# Prints a field of a tpu-vm or of queued-resources. Nothing, in a dry run.
describe() {
  [[ $dry_run ]] || gcloud compute tpus "$1" describe "$tpu" "${place[@]}" "--format=value($2)"
}

# Runs a line of shell on worker 0. gcloud repeats it if the connection breaks, so it must be
# safe to run twice.
on_vm() {
  run gcloud compute tpus tpu-vm ssh "$tpu" "${place[@]}" --worker=0 "--command=$1"
}
