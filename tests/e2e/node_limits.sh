# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154,SC2317 # the scripts are for the ranks' shells; the runner sets tests and scratch
# A node that runs short of disk space or open files, or whose login ends.

# small_disk SIZE
small_disk() {
  mkdir disk
  mount -t tmpfs -o "size=$1" small disk || skip "mounting a small disk needs root"
}
saved_steps() { { find disk -name 'step-*' 2>/dev/null || true; } | sed 's/.*step-\([0-9]*\).*/\1/' | sort -n; }
has_saved_past() { [[ $(saved_steps | tail -n 1) -gt $1 ]]; }
# It also ends once far more has been saved than the disk can hold.
waits_for_disk() { grep -rqs --include 'rank-*.log' 'waiting for disk space' home/agents nodes disk || has_saved_past 500; }

# train_while_away RANKS ARGS LINE...
train_while_away() {
  training job "$1" "max_steps: 1000000, save_steps: 10, $2" 'restart: {max_restarts: 0}' "${@:3}"
  spinctl apply job.yaml
  await_step job 1
  spinctl shutdown
  eventually waits_for_disk
}

goes_on_with_every_save() {
  await_step job $(($(saved_steps | tail -n 1) + 30))
  spinctl cancel job
  same "$(status job .attempt)" 1
  await job '.behind.saves // 0 | . == 0'
  same "$(checkpoint_steps job | jq '.[:-1] | length > 5 and . == [range(1; length + 1) * 10]')" true
}

# Only node b is on the small disk, so node a's rank waits for its peer.
test_training_waits_for_room_on_a_node_and_no_save_is_dropped() {
  small_disk 3m
  start_blind_sshd
  node a '' 'resources: {cpus: 0.25}'
  node b '' 'resources: {cpus: 0.25}'
  spinctl apply a.yaml
  ln -s "$PWD/nodes/spin-agents" disk
  sed -i 's|/nodes$|/disk|' b.yaml
  spinctl apply b.yaml
  train_while_away 2 ''
  goes_on_with_every_save
}

test_training_waits_for_room_in_output_dir_and_no_save_is_dropped() {
  small_disk 12m
  train_while_away 1 '' 'output_dir: disk/job'
  mount -o remount,size=1g disk
  goes_on_with_every_save
}

test_saves_past_save_total_limit_make_room_while_the_controller_is_away() {
  small_disk 5m
  train_while_away 1 'save_total_limit: 2' 'output_dir: disk/job'
  has_saved_past 500
}

# The ranks wait for each other, so all must run at once. JOBS=400 SOFT_LIMIT=1024 is the full size.
test_more_jobs_run_than_the_soft_limit_on_open_files_allows() {
  local jobs=${JOBS:-40} limit=${SOFT_LIMIT:-100}
  all_run() { [[ $(search find . -name 'up-*' | wc -l) == "$jobs" || $(spinctl status) == *Failed* ]]; }
  ulimit -Sn "$limit"
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {cpus: 100}}\n' | spinctl apply -
  exec 9>gate
  flock 9
  shell_job job 'ulimit -Sn | tee up-$N; exec flock -s gate true' 'workdir: .' 'restart: {max_restarts: 0}' \
    "sweep: {env.N: [$(seq -f "'%g'" -s, "$jobs")]}"
  spinctl apply job.yaml >/dev/null
  eventually all_run
  flock -u 9
  succeeds job
  same "$(sort -u up-*)" "$limit"

  training engine 1 'max_steps: 1000000'
  spinctl apply engine.yaml
  await_step engine 0
  same "$(prlimit --pid "$(status engine '.ranks[0].pid')" --nofile --output SOFT --noheadings --raw)" "$limit"
}

test_jobs_wait_at_the_hard_limit_on_open_files() {
  some_wait() { [[ $(spinctl status -o json) =~ 'may open only 100 files'|Failed ]]; }
  start_sshd -o 'ForceCommand=ulimit -n 100; exec sh'
  node a '' 'resources: {cpus: 100}'
  spinctl apply a.yaml
  exec 9>gate
  flock 9
  shell_job job 'echo up; exec flock -s gate true' 'workdir: .' 'restart: {max_restarts: 0}' \
    "sweep: {env.N: [$(seq -f "'%g'" -s, 30)]}"
  spinctl apply job.yaml >/dev/null
  eventually some_wait
  flock -u 9
  succeeds job
}

test_a_gang_that_could_never_open_its_files_fails_at_once() {
  start_sshd -o 'ForceCommand=ulimit -n 100; exec sh'
  node a '' 'resources: {cpus: 100}'
  spinctl apply a.yaml
  shell_job job true 'ranks: 8' 'restart: {max_restarts: 0}'
  exits 1 'only 100 files (ulimit -Hn), which is too few for 8 more ranks' spinctl apply job.yaml --wait
}

# The two nodes are one machine, so the new agent sees both ranks.
test_a_new_agent_kills_only_what_its_node_had_started() {
  local ranks other
  start_sshd
  node a '' 'resources: {cpus: 1}'
  node b '' 'resources: {cpus: 1}'
  shell_job job '[ $SPIN_ATTEMPT = 2 ] || exec sleep 600' 'ranks: 2' 'ranks_per_node: 1'
  spinctl apply a.yaml b.yaml job.yaml
  await_step job 0
  mapfile -t ranks < <(status job '.ranks[].pid')
  other=$(agent_pid job 1)
  helpers+=("$other")
  kill -STOP "$other"
  kill -KILL "$(agent_pid job 0)"
  eventually has_event job 'its agent killed'
  is_gone "${ranks[0]}"
  ! is_gone "${ranks[1]}" || die "the other node's rank was killed"
  kill -CONT "$other"
  succeeds job
}

# A command's launch.json is not synced before it has output, so a power cut may leave it so.
test_a_gang_whose_launch_is_cut_short_is_left_alone() {
  local agent launch
  start_blind_sshd
  node a ''
  shell_job job '[ $SPIN_ATTEMPT = 2 ] || { echo mine >draft; echo up; exec sleep 600; }' 'restart: {max_restarts: 0}'
  spinctl apply a.yaml job.yaml
  eventually has_log job up
  agent=$(agent_pid job 0)
  launch=$(search find nodes -name launch.json)
  truncate -s 100 "$launch"
  kill -KILL "$agent"
  succeeds job
  same "$(search find "${launch%/*}" -name draft -exec cat {} +)" mine
}

start_logind() {
  mkdir bin runtime
  cp "$tests/e2e/fakes/busctl" bin
  start_sshd -o "ForceCommand=XDG_RUNTIME_DIR=$PWD/runtime PATH=$PWD/bin:/usr/bin:/bin exec sh"
  node a ''
  shell_job job 'sleep 600'
}

test_the_agent_of_a_lingering_user_leaves_the_session() {
  start_logind
  touch runtime/linger
  spinctl apply a.yaml job.yaml
  await_step job 0
  same "$(cd runtime && echo scope-*)" "scope-$(agent_pid job 0)"
}

# There the user's service manager ends with the last login, while the session's processes usually live on.
test_the_agent_of_another_user_stays_in_the_session() {
  start_logind
  spinctl apply a.yaml job.yaml
  await_step job 0
  same "$(ls runtime)" ''
}
