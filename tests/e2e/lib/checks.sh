# shellcheck shell=bash
# Assertions. Nothing here times the product: `eventually` only bounds how long a broken test may take.

# Debian's jq takes 40 ms to start, which would be most of what these tests cost. gojq takes 4, and sorts objects' keys.
jq() { gojq "$@"; }

# In a subshell `exit` ends only that, so the runner is also left a mark.
die() {
  echo "${BASH_SOURCE[-2]##*/}:${BASH_LINENO[-3]}: $*" >&2
  [[ -z ${scratch:-} ]] || : >"$scratch/failed-check"
  exit 1
}

skip() {
  echo "skipped: $*"
  exit 77
}

same() { [[ $1 == "$2" ]] || die "expected '$2', got '$1'"; }
has() { [[ -n $2 && $1 == *"$2"* ]] || die "expected '$2' in '$1'"; }
lacks() { [[ -n $1 && $1 != *"$2"* ]] || die "expected some text without '$2', got '$1'"; }

# exits CODE TEXT COMMAND...: the command ends with that code, and says that.
exits() {
  local code=0 output
  output=$("${@:3}" 2>&1) || code=$?
  ((code == $1)) || die "expected exit code $1, got $code from ${*:3}: $output"
  [[ -z $2 ]] || has "$output" "$2"
}

eventually() {
  local deadline=$((SECONDS + 90))
  until "$@"; do
    ((SECONDS < deadline)) || die "never came true: $*"
    sleep 0.06
  done
}

# search COMMAND...: runs a `find` or `grep -r` again if Spin has moved or removed something in the middle of it.
search() {
  local code output
  for _ in {1..20}; do
    output=$(LC_ALL=C "$@" 2>&1) && code=0 || code=$?
    [[ $output == *'No such file or directory'* ]] || break
    sleep 0.05
  done
  [[ -z $output ]] || printf '%s\n' "$output"
  return "$code"
}

is_gone() {
  [[ $1 =~ ^[0-9]+$ ]] || die "'$1' is not a process id"
  [[ $(ps -o state= -p "$1" || true) != [^Z] ]]
}

is_stopped() { [[ $(ps -o state= -p "$1") == T ]]; }
