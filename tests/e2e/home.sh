# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the scripts are for the ranks' shells; the runner sets the variables
# $SPIN_HOME: backups, a network file system, and a long history.

names() { spinctl status -o json | jq -r 'map(.name) | join(" ")'; }
sql() { python3 -c 'import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())' "$SPIN_HOME/spin.db" "$1"; }

test_a_backup_brings_back_jobs_logs_and_snapshots_after_the_home_is_lost() {
  local before
  echo snapshot >input
  shell_job first 'echo printed'
  shell_job second 'cat input' 'files: [input]' 'after: [missing]'
  run_job first
  spinctl apply second.yaml
  before=$(events first)
  exits 0 'has the jobs' spinctl backup state
  same "$(stat -c %a state) $(echo state*)" '600 state'
  spinctl shutdown
  eventually no_agents_left
  rm -r "$SPIN_HOME" input

  spinctl restore state
  same "$(names)" 'first second'
  same "$(spinctl logs first)" printed
  same "$(events first)" "$before"
  shell_job missing true
  run_job missing
  succeeds second
  same "$(spinctl logs second)" snapshot
  # A node may still hold a job that was applied after the backup.
  holds missing '.id > 1e15'
}

# It has database 2, with a job that has ended, one that waits, and a leftover on a node that was removed.
test_a_backup_of_format_1_opens() {
  xz -dc "$tests/fixtures/backup-format-1.xz" >state
  spinctl restore state
  same "$(spinctl status -o json | jq -r 'map(.name + ":" + .phase) | join(" ")')" 'ended:Succeeded lost:Cancelled waiting:Pending'
  same "$(spinctl logs ended)" snapshot
  has_event lost NodeLost
  grep -rq snapshot "$SPIN_HOME/blobs"
  spinctl shutdown
  same "$(sql 'SELECT count(*) FROM leftovers')" 1
}

test_a_restore_can_be_undone_and_leaves_newer_ranks_running() {
  local pid
  shell_job old true
  run_job old
  spinctl backup state
  shell_job new "echo up; until [ -e $PWD/go ]; do sleep 0.05; done; echo down"
  spinctl apply new.yaml
  eventually has_log new up
  pid=$(status new '.ranks[0].pid')

  exits 0 'the state that it replaced is in' spinctl restore state
  same "$(names)" old
  shell_job third true
  run_job third
  ! is_gone "$pid" || die "the rank was killed"

  spinctl restore state.replaced-*
  same "$(names)" 'old new'
  touch go
  succeeds new
  same "$(spinctl logs new) $(status new .attempt)" $'up\ndown 1'
}

test_a_bad_backup_changes_nothing() {
  head -c 3000000 /dev/urandom >input
  shell_job job true 'files: [input]'
  run_job job
  spinctl backup state
  exits 2 'is not an earlier backup' spinctl backup job.yaml
  exits 2 'is not an earlier backup' spinctl backup runs
  exits 2 'cannot write' spinctl backup nowhere/state
  spinctl backup state

  exits 2 'cannot read' spinctl restore nothing
  exits 2 'is not a whole backup' spinctl restore job.yaml
  head -c 2000000 state >short
  exits 2 'is not a whole backup' spinctl restore short
  cp state flipped
  printf 'damage' | dd of=flipped bs=1 seek=1500000 conv=notrunc status=none
  exits 1 'is damaged' spinctl restore flipped
  same "$(names) $(echo ./*.replaced* "$SPIN_HOME"/restor*)" "job ./*.replaced* $SPIN_HOME/restor*"
}

test_a_restore_keeps_a_damaged_database_and_spares_another_controllers_ranks() {
  shell_job job true
  run_job job
  spinctl backup state
  spinctl shutdown
  rm "$SPIN_HOME"/spin.db*
  seq 1000 | tee original >"$SPIN_HOME/spin.db"
  exits 0 "is in $SPIN_HOME/replaced-" spinctl restore state
  cmp original "$SPIN_HOME"/replaced-*/spin.db
  same "$(names)" job

  SPIN_HOME=$scratch/home2
  shell_job busy 'exec sleep 600'
  spinctl apply busy.yaml
  await busy '.phase == "Running"'
  exits 2 'a backup of another controller' spinctl restore state
  same "$(names)" busy
}

test_a_home_on_a_network_file_system_is_safe() {
  elsewhere() { unshare --uts sh -ec 'hostname login2; exec "$@"' sh "$@"; }
  unshare --uts true || skip "another host name needs root"
  mount_file_server home
  shell_job job "until [ -e $PWD/go ]; do sleep 0.05; done"
  spinctl apply job.yaml
  await job '.phase == "Running"'
  [[ ! -e home/spin.db-wal ]] || die "it uses a write-ahead log"
  exits 3 "is on the machine $(hostname)" elsewhere spinctl status
  # The machine that exports the folder sees a local disk.
  SPIN_HOME=$scratch/exported exits 3 "is on the machine $(hostname)" elsewhere spinctl status

  spinctl shutdown
  exits 3 "is on the machine $(hostname)" elsewhere spinctl status
  touch go
  succeeds job
  spinctl shutdown
  exits 0 Succeeded elsewhere spinctl status job
  exits 3 'is on the machine login2' spinctl status
  elsewhere spinctl shutdown
}

test_a_machine_may_change_its_name() {
  unshare --uts true || skip "another host name needs root"
  unshare --uts sh -ec 'hostname laptop; spinctl status'
  kill -KILL "$(controller_pid)"
  shell_job job true
  run_job job
}

test_lists_come_in_pages_whatever_the_size_of_their_items() {
  local text
  text=$(head -c 200000 /dev/zero | tr '\0' x)
  shell_job wide true "after: [missing]" "sweep: {env.N: [$(seq -s , 45)], env.A: [$text], env.B: [$text]}"
  spinctl apply wide.yaml >/dev/null
  same "$(spinctl status -o json | jq length)" 45
}

test_nodes_come_in_pages() {
  local i text
  text=$(head -c 40000 /dev/zero | tr '\0' x)
  for i in 1 2 9 10 11; do
    printf -- '---\n{apiVersion: spin/v1, kind: Node, metadata: {name: n%s, labels: {a: %s}}, spec: {resources: {cpus: 1}}}\n' $i "$text"
  done | spinctl apply - >/dev/null
  same "$(spinctl node list -o json | jq -r 'map(.name | select(. != "local")) | join(" ")')" 'n1 n2 n9 n10 n11'
}

test_jobs_at_rest_leave_memory_and_come_back() {
  local i
  shell_job first 'echo printed' 'output_dir: runs/outer/inner'
  run_job first
  for i in 1 2 3; do
    shell_job "many$i" true 'after: [missing]' "sweep: {env.N: [$(seq -s , 700)]}"
    spinctl apply "many$i.yaml" >/dev/null
  done
  spinctl cancel many1 many2 many3 --no-wait >/dev/null
  same "$(spinctl status --phase Cancelled -o json | jq length)" 2100
  spinctl shutdown

  shell_job outer true
  exits 2 'the output_dir of "first"' spinctl apply outer.yaml --fresh
  exits 0 'first: unchanged' spinctl apply first.yaml
  exits 2 'did you mean "many2-350"' spinctl status many2-350x
  shell_job many3 true
  exits 2 'that is the name of a sweep' spinctl apply many3.yaml
  shell_job missing true 'after: [first]'
  run_job missing
  spinctl resume many1-7
  succeeds many1-7
  spinctl delete many2 >/dev/null
  same "$(sql 'SELECT count(*) FROM summaries') $(spinctl status -o json | jq length)" '1402 1402'
}
