# shellcheck shell=bash
# Assertions. Nothing here times the product: `eventually` only bounds how long a broken test may take.

# Debian's jq takes 40 ms to start, which would be most of what these tests cost. gojq takes 4, and sorts objects' keys.
jq() { gojq "$@"; }

# Ends the whole script, even from a subshell.
abort() {
  ((BASHPID == $$)) || kill -USR1 $$
  exit 1
}

# Bash drops the status of a substitution that is an argument, so `lacks "$(broken)" text` would pass. After this, a
# command that fails ends the script wherever it runs, unless it is a condition (of `if`, `||`, `eventually`, `exits`).
stop_at_any_failure() {
  set -Eeuo pipefail
  shopt -s inherit_errexit
  trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2; abort' ERR
  trap 'exit 1' USR1
}

die() {
  echo "${BASH_SOURCE[-2]##*/}:${BASH_LINENO[-3]}: $*" >&2
  abort
}

skip() {
  echo "skipped: $*"
  exit 77
}

same() { [[ $1 == "$2" ]] || die "expected '$2', got '$1'"; }
has() { [[ $1 == *"$2"* ]] || die "expected '$2' in '$1'"; }
lacks() { [[ $1 != *"$2"* ]] || die "did not expect '$2' in '$1'"; }

# exits CODE TEXT COMMAND...: the command ends with that code, and says that.
exits() {
  local code=0 output
  output=$("${@:3}" 2>&1) || code=$?
  ((code == $1)) || die "expected exit code $1, got $code from ${*:3}: $output"
  has "$output" "$2"
}

eventually() {
  local deadline=$((SECONDS + 90))
  until "$@"; do
    ((SECONDS < deadline)) || die "never came true: $*"
    sleep 0.06
  done
}

is_gone() { [[ ! -e /proc/$1 || $(ps -o state= -p "$1") == Z ]]; }
is_stopped() { [[ $(ps -o state= -p "$1") == T ]]; }
