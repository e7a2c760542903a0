# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# Gangs of any program, on this machine.

test_environment() {
  shell_job job 'echo $SPIN_JOB $SPIN_ATTEMPT $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR $LR $SPIN_OUTPUT_DIR' 'ranks: 2' 'env: {LR: 1e-4}'
  run_job job
  same "$(spinctl logs job --rank 1)" "job 1 1/2 1/2 127.0.0.1 1e-4 $PWD/runs/job"
  same "$(spinctl logs job | cut -c1-13 | xargs)" '[0] job 1 0/2 [1] job 1 1/2'
}

test_text_stays_text() {
  spec job 'command: [printf, "%s\n", "$(X)", "$$(X)", "$(date)", "a b; touch gotcha", "--lr=$(X)"]' "env: {X: \"'; DROP TABLE jobs; \`id\`\", SECRET: hunter2}"
  run_job job
  same "$(spinctl logs job)" "'; DROP TABLE jobs; \`id\`
\$(X)
\$(date)
a b; touch gotcha
--lr='; DROP TABLE jobs; \`id\`"
  lacks "$(events job)$(spinctl status job -o json)" hunter2
}

test_env_stays_off_command_lines() {
  shell_job job 'echo up; sleep 600' 'env: {SECRET: hunter-of-this-test}'
  spinctl apply job.yaml
  eventually has_log job up
  lacks "$(ps -eww -o args)" hunter-of-this-test
}

test_files_are_snapshots() {
  mkdir conf
  echo first >conf/value
  printf '#!/bin/sh\ncat conf/value; echo changed >conf/value\n' >go
  chmod +x go
  spec job 'command: [./go]' 'files: [go, conf/]'
  run_job job
  exits 0 'job: unchanged' spinctl apply job.yaml
  echo second >conf/value
  exits 0 'changed the contents of its files; it runs again' spinctl apply job.yaml
  succeeds job
  same "$(spinctl logs job 2>/dev/null | xargs) $(cat conf/value)" 'first second second'
}

test_one_fate_and_the_first_cause() {
  shell_job job 'trap "echo an echo; exit 9" TERM; touch $SPIN_OUTPUT_DIR/$RANK
    if [ $RANK = 1 ]; then until [ -e $SPIN_OUTPUT_DIR/0 -a -e $SPIN_OUTPUT_DIR/2 ]; do sleep 0.02; done; echo the real cause; exit 4; fi
    sleep 600 & wait' 'ranks: 3' 'restart: {max_restarts: 0}'
  exits 1 Failed spinctl apply job.yaml --wait
  same "$(status job .reason)" 'rank 1 on local exited with code 4; its last output:
the real cause'
  same "$(status job '.ranks | map(.exit_code)')" '[9,4,9]'
}

test_restarts_up_to_the_limit_and_resume_revives() {
  shell_job job '[ $SPIN_ATTEMPT -ge 4 ]' 'ranks: 2' 'restart: {max_restarts: 2}'
  exits 1 Failed spinctl apply job.yaml --wait
  same "$(status job .attempt)" 3
  same "$(events job | grep Restarting | xargs)" 'Restarting: restart 1 of 2, at once Restarting: restart 2 of 2, in 1s'
  exits 0 Succeeded spinctl resume job --wait
  same "$(status job .attempt)" 4
}

test_a_missing_command_names_the_node_and_the_path() {
  spec job 'command: [pyhton]' 'env: {PATH: "/opt/a:/opt/b"}' 'restart: {max_restarts: 0}'
  exits 1 'rank 0 on local failed: the command "pyhton" is not in the PATH /opt/a:/opt/b' spinctl apply job.yaml --wait
}

stubborn_grandchild='setsid sh -c "trap \"\" TERM; echo \$\$ >$SPIN_OUTPUT_DIR/pid; exec sleep 600" & until [ -s $SPIN_OUTPUT_DIR/pid ]; do sleep 0.02; done'

test_a_detached_grandchild_ends_with_its_rank() {
  shell_job job "$stubborn_grandchild"
  run_job job
  is_gone "$(cat runs/job/pid)"
}

# kill_above_rank FUNCTION: kills what that finds from the rank's pid, and expects the grandchild to go.
kill_above_rank() {
  shell_job job "[ \$SPIN_ATTEMPT = 1 ] || exit 0; $stubborn_grandchild; echo up; sleep 600"
  spinctl apply job.yaml
  eventually has_log job up
  kill -KILL "$("$@")"
  succeeds job
  is_gone "$(cat runs/job/pid)"
}

supervisor_pid() { parent "$(status job '.ranks[0].pid')"; }

test_a_killed_agent_leaves_nothing_and_spends_no_restart() {
  kill_above_rank agent_pid job 0
  lacks "$(events job)" Restarting
}

test_a_killed_supervisor_leaves_nothing() { kill_above_rank supervisor_pid; }

test_cancelling_one_of_two_identical_jobs() {
  shell_job one 'sleep 600' 'ranks: 2'
  shell_job two 'sleep 600' 'ranks: 2'
  spinctl apply one.yaml two.yaml
  await_step one 0
  await_step two 0
  local pids
  pids=$(status two '.ranks | map(.pid) | join(" ")')
  spinctl cancel one
  is_gone "$(status one '.ranks[0].pid')"
  # shellcheck disable=SC2086
  kill -0 $pids
  same "$(status two '[.phase, .attempt]')" '["Running",1]'
}

test_ranks_that_ignore_sigterm_are_killed_after_the_grace_period() {
  shell_job job 'trap "" TERM; echo up; sleep 600' 'restart: {grace_period: 200ms}'
  spinctl apply job.yaml
  eventually has_log job up
  exits 0 'job is Suspended' spinctl suspend job
  same "$(status job '.ranks[0].exit_code')" 137
}

test_a_command_that_exits_cleanly_on_sigterm_has_not_succeeded() {
  shell_job job 'trap "exit 0" TERM; echo up; sleep 600 & wait'
  spinctl apply job.yaml
  eventually has_log job up
  exits 0 'job is Suspended' spinctl suspend job
}

test_gangs_get_their_own_ports() {
  local k
  for k in 1 2 3 4; do
    shell_job "job$k" 'echo $MASTER_PORT; exec nc -l 127.0.0.1 $MASTER_PORT'
    spinctl apply "job$k.yaml"
  done
  for k in 1 2 3 4; do eventually is_listening "job$k"; done
  same "$(for k in 1 2 3 4; do spinctl logs "job$k"; done | sort -u | wc -l)" 4
}

is_listening() { [[ $(ss -Hltnp) == *"pid=$(status "$1" '.ranks[0].pid'),"* && -n $(spinctl logs "$1") ]]; }

test_gangs_wait_whole_and_in_order() {
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {cpus: 8, gpu_ids: [2, 3, 5]}}\n' | spinctl apply -
  spec first 'command: [sleep, 600]' 'resources: {gpus: 1}'
  spec large 'command: [sh, -c, "echo $CUDA_VISIBLE_DEVICES"]' 'ranks: 3' 'resources: {gpus: 1}'
  spec small 'command: ["true"]' 'resources: {gpus: 1}'
  spec huge 'command: ["true"]' 'resources: {memory: 900Ti}'
  spinctl apply huge.yaml first.yaml large.yaml small.yaml
  await_step first 0
  same "$(status large .reason)" 'it needs 3 ranks of 1 CPU, 1 GPU each, and there is room for 2; "first" is in the way'
  same "$(status small .reason)" 'it is behind "large" in the queue'
  has "$(status huge .reason)" 'the Ready nodes could hold 0'
  spinctl delete first
  succeeds large
  succeeds small
  same "$(spinctl logs large --rank 2)" 2,3,5
}

test_a_silent_command_is_hung_only_if_asked() {
  shell_job job 'echo up; sleep 600' 'restart: {hang_timeout: 1s, max_restarts: 0}'
  exits 1 'rank 0 on local made no progress for 1s' spinctl apply job.yaml --wait
}

test_no_log_line_is_lost_when_the_controller_is_killed() {
  shell_job job 'i=0; until [ -e $SPIN_OUTPUT_DIR/enough ]; do i=$((i + 1)); echo $i; sleep 0.002; done; echo $i >$SPIN_OUTPUT_DIR/count'
  spinctl apply job.yaml
  eventually has_log job 5
  local pid
  pid=$(status job '.ranks[0].pid')
  spinctl logs job -f >followed &
  for _ in 1 2 3; do
    eventually test -s followed
    controller_pid | xargs -r kill -KILL
    sleep 0.2
    same "$(status job '[.attempt, .ranks[0].pid]')" "[1,$pid]"
  done
  touch runs/job/enough
  wait $!
  seq "$(cat runs/job/count)" | cmp - followed
}

test_a_job_ends_while_no_controller_runs() {
  shell_job job 'until [ -e $SPIN_OUTPUT_DIR/go ]; do sleep 0.02; done; echo done'
  spinctl apply job.yaml
  await_step job 0
  local agent
  agent=$(agent_pid job 0)
  exits 0 'ranks go on' spinctl shutdown
  touch runs/job/go
  eventually is_gone "$agent"
  succeeds job
  same "$(status job .attempt) $(spinctl logs job)" '1 done'
}

test_delete_forgets_the_job_and_keeps_its_output() {
  shell_job job 'echo kept >$SPIN_OUTPUT_DIR/result; echo up; sleep 600'
  spinctl apply job.yaml
  eventually has_log job up
  spinctl delete job
  exits 2 'no job' spinctl status job
  eventually test ! -e "$SPIN_HOME/jobs/1"
  same "$(cat runs/job/result)" kept
}

test_results_are_not_among_the_files() {
  shell_job one 'date +%N >$SPIN_OUTPUT_DIR/result' 'files: [.]'
  shell_job two 'date +%N >$SPIN_OUTPUT_DIR/result' 'files: [.]' 'output_dir: elsewhere'
  spinctl apply one.yaml two.yaml --wait
  same "$(spinctl apply one.yaml two.yaml | xargs)" 'one: unchanged two: unchanged'
}

test_a_stalling_controller_still_notices_a_hang() {
  shell_job job 'sleep 600' 'restart: {hang_timeout: 1s, max_restarts: 0}'
  spinctl apply job.yaml
  eventually has_failed_after_a_stall "$(controller_pid)"
}

has_failed_after_a_stall() {
  kill -STOP "$1"
  sleep 0.8
  kill -CONT "$1"
  sleep 0.2
  holds job '.phase == "Failed"'
}

test_a_nodes_agent_cannot_change_under_a_job() {
  spinctl node add local
  shell_job job 'sleep 600'
  spinctl apply job.yaml
  await_step job 0
  exits 2 'drain it before changing' spinctl node add local --work-dir "$PWD/other"
  spinctl node drain local
  await job '.phase == "Pending"'
  spinctl node add local --work-dir "$PWD/other"
  spinctl node undrain local
  await job '.phase == "Running" and .attempt == 2'
}

test_jobs_can_be_stopped_when_the_controllers_disk_is_full() {
  mkdir disk
  mount -t tmpfs -o size=20m full disk || skip "mounting a small disk needs root"
  export SPIN_HOME=$PWD/disk/home
  ln -s disk/home home2
  shell_job job 'sleep 600'
  spinctl apply job.yaml
  await_step job 0
  if cat /dev/zero >disk/filler 2>/dev/null; then die "the disk did not fill"; fi
  exits 0 'job is Cancelled' spinctl cancel job
}

test_the_grace_period_reaches_programs_under_a_shell() {
  echo 'trap "trap - TERM; sleep 0.3; echo saved \$1; exit" TERM; echo up $1; while :; do sleep 0.05; done 2>/dev/null' >saver
  shell_job job 'setsid sh saver detached & sh saver child; echo unreached' 'files: [saver]'
  spinctl apply job.yaml
  eventually has_log job 'up child'
  eventually has_log job 'up detached'
  exits 0 'job is Suspended' spinctl suspend job
  same "$(spinctl logs job | sort | xargs)" 'saved child saved detached up child up detached'
  lacks "$(events job)" Killing
}

test_what_a_stopped_rank_leaves_is_killed_after_the_grace_period() {
  shell_job job "$stubborn_grandchild; echo up; sleep 600" 'restart: {grace_period: 200ms}'
  spinctl apply job.yaml
  eventually has_log job up
  exits 0 'job is Suspended' spinctl suspend job
  is_gone "$(cat runs/job/pid)"
}

test_commands_start_even_if_the_fork_server_is_killed() {
  shell_job job 'sleep 600'
  spinctl apply job.yaml
  await_step job 0
  kill -KILL "$(pgrep -x -P "$(agent_pid job 0)" spin-forkserver)"
  same "$(spinctl run --cpus 0.1 -- sh -c 'ls /proc/$$/fd' | xargs)" '0 1 2'
}
