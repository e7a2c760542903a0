# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the scripts are for the ranks' shells; helpers and scratch are set by the runner
# The only copy is never deleted: gangs that return, gangs that the controller has no record of, and saves on slow links.

export MODEL='n_embd: 8'
args='max_steps: 600, per_device_train_batch_size: 1'

# The node `a`, which does not see output_dir. Sets $sshd.
remote_node() {
  start_blind_sshd
  sshd=${helpers[-1]}
  node a '' 'timeout: 3s'
  spinctl apply a.yaml
}

# The controller stops, and when it starts again it cannot reach the node until `link_up`.
controller_off() {
  spinctl shutdown
  kill -STOP "$sshd"
}

link_up() { kill -CONT "$sshd"; }

# waiting_job NAME LINE...: it notes each start, waits for the file `go`, and writes a result that names its attempt.
waiting_job() {
  shell_job "$1" 'echo up; echo $SPIN_ATTEMPT >>$SIGNALS/starts; until [ -e $SIGNALS/go ]; do sleep 0.05; done
    echo "of attempt $SPIN_ATTEMPT" | tee $SPIN_OUTPUT_DIR/result >model.pt; echo down' "env: {SIGNALS: $PWD}" "${@:2}"
}

# Starts `command` and `engine` on the node, and lets them finish there while the controller is off.
finish_unseen() {
  local pids pid
  remote_node
  training undisturbed 1 "$args"
  run_job undisturbed
  training engine 1 "$args"
  waiting_job command
  spinctl apply command.yaml engine.yaml
  await_step engine 1
  pids=$(status engine '.ranks[0].pid')
  kill -STOP "$pids"
  eventually has_log command up
  pids+=" $(status command '.ranks[0].pid')"
  controller_off
  kill -CONT "${pids% *}"
  touch go
  for pid in $pids; do eventually is_gone "$pid"; done
  await engine '.phase == "Pending"'
  await command '.phase == "Pending"'
}

node_is_clean() { ! compgen -G 'nodes/*/gangs/*' >/dev/null; }
is_superseded() { [[ -n $(find "runs/$1/superseded" -name "$2" 2>/dev/null) ]]; }
superseded() { find "runs/$1/superseded" -name "$2" -exec cat {} +; }

test_jobs_that_finished_unseen_are_adopted() {
  finish_unseen
  link_up
  succeeds engine
  succeeds command
  same "$(status engine .attempt) $(status command .attempt) $(xargs <starts)" '1 1 1'
  same_run undisturbed engine
  same "$(checkpoint_steps engine)" '[100,200,300,400,500,600]'
  same "$(<runs/command/result), $(spinctl logs command | xargs)" 'of attempt 1, up down'
  has_event command Adopted
  eventually node_is_clean
}

test_a_gang_that_is_still_running_is_adopted() {
  local pid
  remote_node
  waiting_job job
  spinctl apply job.yaml
  eventually has_log job up
  pid=$(status job '.ranks[0].pid')
  controller_off
  await job '.phase == "Pending"'
  # The record of the gang outlasts the controller.
  spinctl shutdown
  link_up
  await job '.phase == "Running"'
  same "$(status job '[.attempt, .ranks[0].pid]')" "[1,$pid]"
  touch go
  succeeds job
  same "$(<runs/job/result)" 'of attempt 1'
}

test_a_gang_that_returns_too_late_goes_to_superseded() {
  finish_unseen
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {cpus: 2}}\n' | spinctl apply -
  succeeds engine
  succeeds command
  spinctl node list >while-away
  link_up
  eventually node_is_clean
  same "$(<runs/command/result), $(superseded command result), $(superseded command rank-0.log | xargs)" \
    'of attempt 2, of attempt 1, up down'
  has_event command Superseded
  has "$(<while-away)" 'files of attempt 1 of "command" wait there'
  same_run undisturbed engine
  spinctl export runs/engine/superseded/*/checkpoint-600 exported
  cmp exported/model.safetensors runs/undisturbed/model.safetensors
}

test_a_job_that_was_deleted_or_cancelled_meanwhile_loses_nothing() {
  finish_unseen
  spinctl cancel engine
  spinctl delete command
  link_up
  eventually node_is_clean
  same "$(superseded command result) $(status engine .phase)" 'of attempt 1 Cancelled'
  is_superseded engine checkpoint-600
}

test_a_node_that_is_removed_gives_up_what_it_has() {
  finish_unseen
  spinctl node remove a --force
  link_up
  spinctl apply a.yaml
  succeeds command
  eventually is_superseded engine checkpoint-600
  eventually is_superseded command result
  same "$(superseded command result)" 'of attempt 1'
}

test_a_gang_that_is_newer_than_a_copy_of_the_home_is_left_running() {
  local pid
  start_blind_sshd
  node a '' 'resources: {cpus: 1}'
  spinctl apply a.yaml
  eventually node_is a Ready
  spinctl shutdown
  cp -a "$SPIN_HOME" copy
  waiting_job newer
  sed -i 's/cpus: 0.1/cpus: 0.8/' newer.yaml
  spinctl apply newer.yaml
  eventually has_log newer up
  pid=$(status newer '.ranks[0].pid')
  spinctl shutdown
  rm -r "$SPIN_HOME"
  mv copy "$SPIN_HOME"

  # This job gets the same id.
  shell_job other 'echo other'
  run_job other
  same "$(spinctl logs other)" other
  ! is_gone "$pid" || die "the rank was killed"
  has "$(spinctl node list)" 'attempt 1 of "newer", which this controller has no record of, is running'
  spec large 'command: ["true"]' 'resources: {cpus: 0.5}'
  spinctl apply large.yaml
  await large '.reason | test("no record of")'

  touch go
  succeeds large
  spinctl shutdown
  eventually node_is a Ready
  has "$(spinctl node list)" 'has ended'
  same "$(search find nodes -name result -exec cat {} +)" 'of attempt 1'
}

test_an_unknown_gang_can_be_killed() {
  local pid
  waiting_job job
  spinctl status
  spinctl backup state
  spinctl apply job.yaml
  eventually has_log job up
  pid=$(status job '.ranks[0].pid')
  spinctl restore state
  spinctl apply job.yaml
  await job '.reason | test("spinctl node kill-unknown local")'
  spinctl node kill-unknown local
  eventually is_gone "$pid"
  touch go
  succeeds job
  holds job '.reason == ""'
  has "$(spinctl node list)" 'has ended on local; its files stay in'
  exits 2 'no unknown gang is running' spinctl node kill-unknown local
}

newest_save() { search find runs/job -name 'step-*' -o -name 'checkpoint-*' | sed 's/.*-//' | sort -n | tail -n 1; }

# Other nodes drop older saves on the ground that all but the two newest are in every journal.
test_a_rank_is_never_two_saves_ahead_of_its_journal() {
  local agent before after
  training job 1 'max_steps: 1000000, save_steps: 2, logging_steps: 1000, per_device_train_batch_size: 1'
  spinctl apply job.yaml
  await job '.latest_checkpoint != null'
  agent=$(agent_pid job 0)
  kill -STOP "$agent"
  before=$(newest_save || true)
  sleep 1
  after=$(newest_save || true)
  kill -CONT "$agent"
  ((after <= before + 2)) || die "it saved step $after, though its agent stopped at step $before"
  await job ".latest_checkpoint.step > $after + 2"
  spinctl cancel job
}

test_a_frozen_file_system_stalls_only_its_own_job() {
  truncate -s 16M image
  mkdir disk
  { mkfs.ext4 -q image && mount -o loop image disk; } || skip "freezing a file system needs a loop mount"
  waiting_job job "output_dir: $PWD/disk/job" 'restart: {hang_timeout: 8s, max_restarts: 0}'
  shell_job other 'echo result >$SPIN_OUTPUT_DIR/result'
  spinctl apply job.yaml
  eventually has_log job up
  fsfreeze --freeze disk
  # Nothing that waits for the file system can be killed, so it thaws by itself if the test fails.
  (timeout 40 sh -c 'until [ -e thaw ]; do sleep 0.05; done' || true && fsfreeze --unfreeze disk) &
  touch go
  run_job other
  await job '.reason // "" | test("waiting for its output_dir")'
  touch thaw
  wait $!
  succeeds job
  same "$(<disk/job/result)" 'of attempt 1'
}

# SPIN_FULL_SIZE=1 makes the saves 93 MB, about a second apart, and the link 100 Mbit/s.
test_a_restart_waits_only_for_the_newest_save() {
  local rate=8mbit steps=1500 every=10 kill_at=400 pid saved
  export MODEL='n_embd: 32'
  if [[ -v SPIN_FULL_SIZE ]]; then rate=100mbit MODEL='n_embd: 560' steps=240 every=4 kill_at=120; fi
  start_hosts 1
  training job 1 "max_steps: $steps, save_steps: $every"
  cluster slow 1 $rate
  spinctl apply job.yaml
  await_step job $kill_at
  pid=$(status job '.ranks[0].pid')
  saved=$(status job "(.step / $every | floor) * $every - $every")
  kill -KILL "$pid"
  SECONDS=0
  await job '.attempt == 2 and .phase == "Running"'
  echo "it ran again after $SECONDS s, with $(status job .behind) to come" >&2
  [[ $(checkpoint_steps job) != "[$(seq -s, $every $every "$saved"),"* ]] || die "the restart waited for every save"
  holds job ".resumed_from_step >= $saved and .behind.saves > 10 and .behind.bytes > 0"

  cluster slow 1 10gbit
  succeeds job
  same "$(checkpoint_steps job)" "[$(seq -s, $every $every $steps)]"
  [[ ! -e runs/job/superseded ]] || die "a save of the same history was set aside"
}
