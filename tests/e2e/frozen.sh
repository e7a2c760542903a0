# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the scripts are for the ranks' shells; helpers and scratch are set by the runner
# A file system that hangs stalls only the jobs that use it. Those are `engine` and `command`, on the node `a`.

export MODEL='n_embd: 8'
args='max_steps: 500, per_device_train_batch_size: 1'
on_a='node_selector: {name: a}'

# The bound only turns a hang into a failure. The controller and the agents are then shown with what they wait for.
spinctl() {
  local bound=60 code=0
  [[ $1 != wait ]] || bound=210
  timeout $bound spinctl "$@" || code=$?
  if ((code == 124)); then
    ps -o pid,wchan:24,comm -p "$(controller_pid),$(pgrep -d, -f "spin-agent attach $scratch/")" >&2 || true
    die "spinctl $* hangs"
  fi
  return $code
}

# local_node NAME [KEY: VALUE...]
local_node() {
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: %s}\nspec: {resources: {cpus: 4}, %s}\n' "$1" "${2:-}" | spinctl apply -
}

# remote_node [LINE...]: the node `a`, on the last sshd.
remote_node() {
  node a '' 'resources: {cpus: 4}' "$@"
  spinctl apply a.yaml
}

# write_jobs FOLDER: sets $results. The command waits for the file `go`, and then for `end`.
write_jobs() {
  results=$1
  training undisturbed 2 "$args"
  run_job undisturbed
  training engine 2 "$args" "output_dir: $results/engine" "$on_a"
  shell_job command 'after() { until [ -e $SIGNALS/$1 ]; do sleep 0.05; done; }
    echo first | tee $SPIN_OUTPUT_DIR/first; after go; echo second | tee $SPIN_OUTPUT_DIR/second; after end' \
    "output_dir: $results/command" "env: {SIGNALS: $PWD}" 'files: [valid.txt]' "$on_a"
}

# Sets $rank, the engine's rank 0, which is stopped so that the run cannot end too soon.
start_jobs() {
  spinctl apply command.yaml
  eventually has_log command first
  spinctl apply engine.yaml
  await_step engine 1
  rank=$(status engine '.ranks[0].pid')
  kill -STOP "$rank"
}

freeze_before_they_start() {
  shell_job gate 'until [ -e open ]; do sleep 0.05; done' 'workdir: .' "node_selector: {name: $1}"
  echo '  after: [gate]' | tee -a engine.yaml >>command.yaml
  # Enough to use up any small pool of threads.
  shell_job crowd 'echo $N >$SPIN_OUTPUT_DIR/number' "sweep: {env.N: [$(seq -s, 12)]}" "output_dir: $results/crowd" 'after: [gate]' "$on_a"
  spinctl apply gate.yaml engine.yaml command.yaml crowd.yaml
  freeze
  touch open
  succeeds gate
}

freeze_while_they_run() {
  start_jobs
  freeze
  kill -CONT "$rank"
  touch go
}

# The controller sleeps while the ranks end, so that all of closing the attempts is still to do.
freeze_while_they_close() {
  local controller pids pid
  start_jobs
  controller=$(controller_pid)
  pids="$(status engine '.ranks[].pid') $(status command '.ranks[].pid')"
  helpers+=("$controller")
  kill -STOP "$controller"
  kill -CONT "$rank"
  touch go end
  for pid in $pids; do eventually is_gone "$pid"; done
  freeze
  kill -CONT "$controller"
  unset 'helpers[-1]'
}

everything_answers() {
  local name
  same "$(spinctl status -o json | jq -c '["engine", "command"] - map(.name)')" '[]'
  exits 0 engine spinctl status
  for name in engine command; do
    exits 0 $name spinctl status $name
    has_event $name Applied
    spinctl logs $name >/dev/null
  done
  exits 0 Ready spinctl node list
}

# others_run_on NODE
others_run_on() {
  everything_answers
  training other-engine 2 'max_steps: 20, save_steps: 5' "node_selector: {name: $1}"
  shell_job other-command 'echo result | tee $SPIN_OUTPUT_DIR/result' "node_selector: {name: $1}"
  spinctl apply other-engine.yaml other-command.yaml
  succeeds other-engine
  succeeds other-command
  same "$(checkpoint_steps other-engine) $(spinctl logs other-command) $(<runs/other-command/result)" '[5,10,15,20] result result'
  everything_answers
  node_is a Ready
}

they_end_after_the_thaw() {
  thaw
  touch go end
  succeeds engine
  succeeds command
  cmp "$results/engine/model.safetensors" runs/undisturbed/model.safetensors
  same "$(history engine)" "$(history undisturbed)"
  same "$(spinctl logs command | xargs) $(cat "$results"/command/{first,second} | xargs)" 'first second first second'
  same "$(status engine .attempt) $(status command .attempt)" '1 1'
  if [[ -e crowd.yaml ]]; then
    succeeds crowd
    same "$(cat "$results"/crowd/*/number | sort -n)" "$(seq 12)"
  fi
}

# A frozen output_dir. The other jobs share the node, and so the agent.

# with_output_dir FREEZING_FUNCTION
with_output_dir() {
  write_jobs runs/server
  "$1" a
  others_run_on a
  lacks "$(status engine .phase) $(status command .phase)" Failed
  they_end_after_the_thaw
}

here() {
  mount_file_server runs/server
  local_node a
}

on_a_node_that_sees_it() {
  mount_file_server runs/server
  start_sshd
  remote_node
}

on_a_node_that_does_not() {
  start_blind_sshd
  mount_file_server runs/server
  remote_node
}

test_output_dir_before_the_start() {
  here
  with_output_dir freeze_before_they_start
}

test_output_dir_while_running() {
  here
  with_output_dir freeze_while_they_run
}

test_output_dir_while_closing() {
  here
  with_output_dir freeze_while_they_close
}

test_shared_output_dir_before_the_start() {
  on_a_node_that_sees_it
  with_output_dir freeze_before_they_start
}

test_shared_output_dir_while_running() {
  on_a_node_that_sees_it
  with_output_dir freeze_while_they_run
}

test_unshared_output_dir_while_running() {
  on_a_node_that_does_not
  with_output_dir freeze_while_they_run
}

test_unshared_output_dir_while_closing() {
  on_a_node_that_does_not
  with_output_dir freeze_while_they_close
}

# The `apply` that names the folder may wait for it, but it holds up nobody else.
test_output_dir_before_the_apply() {
  local applying
  here
  write_jobs runs/server
  freeze
  command spinctl apply engine.yaml command.yaml &
  applying=$!
  training other 1 'max_steps: 20'
  run_job other
  exits 0 other spinctl status
  thaw
  wait $applying
  they_end_after_the_thaw
}

test_output_dir_while_the_controller_starts() {
  local controller
  here
  write_jobs runs/server
  start_jobs
  # It dies first, since the kernel does not end a thread that waits for a FUSE server's answer.
  controller=$(controller_pid)
  kill -KILL "$controller"
  eventually is_gone "$controller"
  freeze
  kill -CONT "$rank"
  touch go
  others_run_on a
  they_end_after_the_thaw
}

# A frozen work_dir. The other jobs run on the node `b`.

timeout_s=6

# with_work_dir FREEZING_FUNCTION
with_work_dir() {
  local pid
  local_node b
  write_jobs runs
  shell_job unwanted 'exec sleep 600' "$on_a"
  spinctl apply unwanted.yaml
  await_step unwanted 0
  pid=$(status unwanted '.ranks[0].pid')
  "$1" b
  # An agent that the file system had silenced would be given up by the end of this.
  sleep $((timeout_s + 1))
  others_run_on b
  # The agent still acts on what it is told.
  command spinctl cancel unwanted &
  eventually is_gone "$pid"
  they_end_after_the_thaw
  await unwanted '.phase == "Cancelled" and .attempt == 1'
}

work_dir_here() {
  mount_file_server nodes
  local_node a "work_dir: $PWD/nodes, timeout: ${timeout_s}s"
}

# The agent's own program is in the frozen folder too.
work_dir_through_ssh() {
  mount_file_server nodes
  start_blind_sshd
  remote_node "timeout: ${timeout_s}s"
}

test_work_dir_before_the_start() {
  work_dir_here
  with_work_dir freeze_before_they_start
}

test_work_dir_while_running() {
  work_dir_here
  with_work_dir freeze_while_they_run
}

test_remote_work_dir_before_the_start() {
  work_dir_through_ssh
  with_work_dir freeze_before_they_start
}

test_remote_work_dir_while_running() {
  work_dir_through_ssh
  with_work_dir freeze_while_they_run
}

test_work_dir_while_closing() {
  work_dir_here
  with_work_dir freeze_while_they_close
}
