# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# Spin in the place of torchrun and srun.

test_run_labels_output_and_leaves_nothing() {
  touch here
  same "$(spinctl run -n 2 --cpus 0.1 --env 'A=b=c' -- sh -c 'echo $RANK $A $(ls here)' | sort | xargs)" '[0] 0 b=c here [1] 1 b=c here'
  same "$(spinctl run --cpus 0.1 printf '%s,' -n --help -- 'é ü')" '-n,--help,--,é ü,'
  [[ ! -e runs ]] || die "an empty output folder was left"
  exits 0 "its output is in $PWD/runs/run-" spinctl run --cpus 0.1 --file here -- sh -c 'ls >$SPIN_OUTPUT_DIR/seen'
  same "$(cat runs/*/seen)" here
}

test_run_returns_the_programs_exit_code() {
  exits 7 'rank 1 on local exited with code 7' spinctl run -n 2 --cpus 0.1 -- sh -c '[ $RANK = 0 ] || exit 7; sleep 600'
  exits 137 SIGKILL spinctl run --cpus 0.1 -- sh -c 'kill -KILL $$'
  exits 127 'is not in the PATH' spinctl run --cpus 0.1 -- pyhton
  exits 2 'spec.ranks: expected a whole number' spinctl run -n many -- true
  exits 2 '--env A: it is not set' spinctl run --env A -- true
}

test_an_interrupt_stops_the_gang() {
  local code=0
  env --default-signal=INT spinctl run -n 2 --cpus 0.1 -- sh -c 'echo $$; exec sleep 600' >pids &
  eventually grep -q '^.1. ' pids
  eventually grep -q '^.0. ' pids
  kill -INT $!
  wait $! || code=$?
  same "$code $(spinctl status -o json | jq -r '.[].phase')" '130 Cancelled'
  while read -r _ pid; do is_gone "$pid"; done <pids
}

test_a_closed_pipe_stops_the_gang() {
  same "$(spinctl run --cpus 0.1 -- sh -c 'while sleep 0.01; do echo y; done' | head -n 1 || true)" y
  same "$(spinctl status -o json | jq -r '.[].phase')" Cancelled
}

test_variables_of_torchrun_and_deepspeed() {
  export SLURM_JOB_ID=1 TORCHELASTIC_USE_AGENT_STORE=True
  shell_job job '[ $SPIN_ATTEMPT = 2 ] && env | grep -E "^(GROUP|ROLE|CROSS|NODE_RANK|LOCAL|TORCHELASTIC|SLURM|GLOO|NCCL_SOCKET)" | LC_ALL=C sort' 'ranks: 3'
  run_job job
  same "$(spinctl logs job --rank 2 2>/dev/null | xargs)" 'CROSS_RANK=0 CROSS_SIZE=1 GLOO_SOCKET_IFNAME=lo GROUP_RANK=0 GROUP_WORLD_SIZE=1 LOCAL_RANK=2 LOCAL_SIZE=3 LOCAL_WORLD_SIZE=3 NCCL_SOCKET_IFNAME==lo NODE_RANK=0 ROLE_RANK=2 ROLE_WORLD_SIZE=3 TORCHELASTIC_MAX_RESTARTS=3 TORCHELASTIC_RESTART_COUNT=1 TORCHELASTIC_RUN_ID=job'
}

test_setup_and_workdir() {
  mkdir -p project/bin
  printf '#!/bin/sh\necho "$GIVEN|$1|$PWD|$SPIN_SETUP"\n' >project/bin/tool
  chmod +x project/bin/tool
  echo 'export PATH=$PWD/bin:$PATH GIVEN=$#' >project/activate
  spec job "command: [tool, 'a; \$b']" 'workdir: project' 'setup: source ./activate'
  run_job job
  same "$(spinctl logs job)" "0|a; \$b|$PWD/project|"

  exits 1 'No such file' spinctl run --setup 'source ./absent; true' -- true
  exits 127 'the command "tool" is not in the PATH /opt' spinctl run --setup 'PATH=/opt' -- tool
  spec lost 'command: ["true"]' 'workdir: /absent' 'restart: {max_restarts: 0}'
  exits 1 'rank 0 on local failed: cannot enter /absent: No such file or directory; the folder must be on every node' spinctl apply lost.yaml --wait
  spec both 'command: ["true"]' 'workdir: project' 'files: [project]'
  exits 2 'not both' spinctl apply both.yaml
}

test_run_takes_the_callers_path_and_exact_words() {
  spinctl status >/dev/null
  mkdir bin
  ln -s "$(type -P printf)" bin/mine
  local word=$'\xc2\x85 \xe2\x80\xa8 \x7f\xf0\x9f\x99\x82 "\\'
  same "$(PATH=$PWD/bin:$PATH spinctl run --cpus 0.1 -- mine %s "$word")" "$word"
}

test_run_shows_progress_bars_and_survives_nohup() {
  nohup spinctl run --cpus 0.1 -- sh -c 'printf "\r10%%\r20%%"; until [ -e go ]; do sleep 0.02; done' >shown 2>&1 &
  eventually grep -q 10% shown
  kill -HUP $!
  touch go
  wait $!
}

test_an_interrupt_stops_the_gang_while_output_is_blocked() {
  mkfifo pipe
  exec 5<>pipe
  spinctl run --cpus 0.1 -- sh -c 'seq 100000; exec sleep 600' >pipe 5>&- &
  eventually grep -q pipe_write "/proc/$!/wchan"
  kill -TERM $!
  await "$(spinctl status -o json | jq -r '.[].name')" '.phase == "Cancelled"'
  exec 5>&-
  wait $! || true
}

test_run_takes_a_priority_and_a_memory_limit() {
  exits 137 'over its resources.memory of 20.0 MiB' spinctl run --cpus 0.1 --priority 3 --memory 20Mi -- sh -c '{ head -c 40M /dev/zero; sleep 600; } | tail -c 40M'
  same "$(spinctl status -o json | jq '.[].priority')" 3
}

test_the_logs_of_a_sweep_name_its_members() {
  shell_job job 'echo $X' 'ranks: 2' 'sweep: {env.X: [a, b]}'
  spinctl apply job.yaml
  same "$(spinctl logs job -f | sort | paste -sd,)" 'job-a: [0] a,job-a: [1] a,job-b: [0] b,job-b: [1] b'
  same "$(spinctl logs job --rank 1 -o json | jq -c 'map([.job, .text])')" '[["job-a","a"],["job-b","b"]]'
  exits 2 'no rank 2' spinctl logs job --rank 2
}
