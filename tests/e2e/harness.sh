# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the checks are for another shell; build and tests are set by the runner
# The tests' own checks can fail.

# check LINE: runs it as a test of its own.
check() {
  printf 'test_it() {\n%s\n}\n' "$1" >inner.sh
  "$tests/e2e/run" "$build" "$(realpath --relative-to="$tests/e2e" inner)" it </dev/null
}

test_a_failed_command_fails_its_check() {
  local line
  while read -r line; do
    exits 1 'failed: ' check "$line"
  done <<'CHECKS'
lacks "$(echo a; false)" b
lacks "$(false | echo a)" b
same "$(false)" "$(true)"
same "$(echo "$(false)")" ''
local unused=$(false)
cmp /dev/null <(false)
for unused in $(false); do :; done
CHECKS
}

test_nothing_is_no_evidence() {
  exits 1 'expected some text' check 'lacks "" a'
  exits 1 "expected ''" check 'has a ""'
  exits 1 'is not a process id' check 'is_gone null'
  exits 1 "expected 'b'" check 'echo "$(same a b)"'
}

test_a_condition_may_fail() {
  exits 0 '' check 'exits 1 "" false; same "$(false || true)" ""'
  exits 0 '' check 'is_second() { [[ $(test -e tried && echo yes; touch tried; false) == yes ]]; }; eventually is_second'
}

test_an_agent_that_is_left_behind_is_seen() {
  shell_job job 'sleep 600'
  spinctl apply job.yaml
  await_step job 0
  exits 1 '' no_agents_left
}
