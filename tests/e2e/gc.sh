# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# What `delete` and `gc` remove, in $SPIN_HOME and on a node, and what they leave.

add_far_node() {
  start_blind_sshd
  node far '' 'resources: {cpus: 2}'
  spinctl apply far.yaml
}

# Lists the files of Spin's own that hold the text.
holders() { grep -rlF --exclude-dir=spin-agents -- "$1" home nodes || true; }
is_nowhere() { [[ -z $(holders "$1") ]]; }
# A gang's folder is removed in the background when its attempt ends.
no_gangs_left() { ! compgen -G 'nodes/*/gangs/*' >/dev/null; }
is_on_the_node() { [[ $(holders "$1") == *nodes/* ]]; }

# job_with_file NAME TEXT [SCRIPT]
job_with_file() {
  echo "$2" >"$1.txt"
  shell_job "$1" "${3:-true}" "files: [$1.txt]"
}

test_a_token_in_env_is_gone_after_delete() {
  add_far_node
  mkdir project
  (cd project && shell_job job 'echo $TOKEN' 'files: [.]' 'env: {TOKEN: first-token}')
  spinctl apply project/job.yaml --wait
  sed -i s/first-token/second-token/ project/job.yaml
  spinctl apply project/job.yaml --wait
  job_with_file other other-text
  run_job other
  is_on_the_node first-token

  spinctl delete job
  same "$(holders first-token)$(holders second-token)" ''
  is_on_the_node other-text
  has "$(holders other-text)" home/blobs/
}

test_delete_leaves_no_secret_and_no_weights() {
  add_far_node
  export SECRET=the-secret
  training base 1 'max_steps: 1'
  run_job base
  training tuned 1 'max_steps: 1' 'secrets: [SECRET]'
  sed -i 's|model: .*|model: {from: runs/base}|' tuned.yaml
  run_job tuned
  local weights=runs/base/model.safetensors
  copies() { search find home nodes -type f -size "$(stat -c %s $weights)c" | wc -l; }
  eventually no_gangs_left
  (($(copies) >= 2))
  [[ $(holders the-secret) == home/jobs/2/private.json ]]

  spinctl delete base tuned
  same "$(holders the-secret) $(copies)" ' 0'
  same "$(search find home nodes -name '*.safetensors' -o -name key -o -path '*/prepared/*')" ''
  [[ -s $weights ]]
}

test_a_node_that_was_away_is_cleaned_when_it_returns() {
  add_far_node
  job_with_file job the-token
  run_job job
  spinctl shutdown
  mv id away
  spinctl delete job
  is_on_the_node the-token
  lacks "$(holders the-token)" home/
  exits 0 'node far: not finished, since it is not connected' spinctl gc
  spinctl shutdown
  mv away id
  spinctl status
  eventually is_nowhere the-token
}

test_delete_waits_until_a_running_job_has_left_its_node() {
  add_far_node
  job_with_file job the-token 'mkdir __pycache__; cd __pycache__; seq 1500 | xargs mkdir; echo up; exec sleep 600'
  spinctl apply job.yaml
  eventually has_log job up
  spinctl delete job
  no_gangs_left
  is_nowhere the-token
}

test_a_running_job_is_deleted_while_its_node_is_away() {
  start_blind_sshd
  node far '' 'timeout: 2s'
  shell_job job 'echo work >made; echo up; exec sleep 600' 'secrets: [SECRET]' 'env: {TOKEN: the-token}' 'files: [far.yaml]'
  SECRET=the-secret spinctl apply far.yaml job.yaml
  eventually has_log job up
  kill -KILL "$(controller_pid)"
  mv id away
  spinctl delete job
  is_nowhere the-secret
  is_on_the_node the-token
  spinctl shutdown
  mv away id
  spinctl status
  eventually is_nowhere the-token
  same "$(cat runs/job/superseded/*/work/made)" work
}

test_a_removed_node_keeps_nothing() {
  add_far_node
  job_with_file job the-token
  run_job job
  spinctl node remove far
  spinctl delete job
  eventually is_nowhere the-token
}

test_gc_frees_copies_and_keeps_what_a_job_needs() {
  add_far_node
  job_with_file ended ended-text
  job_with_file paused paused-text "[ -e $PWD/go ] || sleep 600; cat paused.txt"
  job_with_file tried tried-text
  run_job ended
  spinctl apply paused.yaml
  await paused '.phase == "Running"'
  spinctl suspend paused
  eventually no_gangs_left
  spinctl apply tried.yaml --dry-run
  [[ -n $(holders tried-text) ]]

  local foretold
  foretold=$(spinctl gc --dry-run -o json | jq -c 'map([.node, .bytes])')
  same "$(jq -c 'map([.[0], .[1] > 10])' <<<"$foretold")" '[[null,true],["far",true]]'
  is_on_the_node ended-text
  same "$(spinctl gc -o json | jq -c 'map([.node, .bytes])')" "$foretold"
  is_nowhere tried-text
  same "$(holders ended-text | cut -d/ -f1,2)" home/blobs
  is_on_the_node paused-text
  exits 0 'node far: freed 0 bytes' spinctl gc

  touch go
  spinctl resume paused --wait
  same "$(spinctl logs paused)" paused-text
}
