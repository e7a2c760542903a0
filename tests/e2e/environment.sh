# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# What is in a rank's environment, how secrets are kept, and why a command does not start.

run() { spinctl run --cpus 0.1 "$@"; }

test_the_shell_that_started_the_controller_reaches_no_rank() {
  same "$(X=1 PYTHONPATH=/first TMPDIR=/tmp run -- printenv X)" 1
  same "$(X=2 run -- printenv X)" 2
  same "$(run -- sh -c 'echo ${X-none} ${PYTHONPATH-none} ${TMPDIR-none}')" 'none none none'

  shell_job job 'echo ${X-none} ${PYTHONPATH-none} $CUDA_HOME $HOME'
  X=3 CUDA_HOME=/cuda run_job job
  same "$(spinctl logs job)" "none none /cuda $HOME"

  training engine 1 'max_steps: 1000000'
  X=4 VIRTUAL_ENV=/venv spinctl apply engine.yaml
  await_step engine 1
  same "$(grep -zE '^(X|PYTHONPATH|VIRTUAL_ENV)=' "/proc/$(status engine '.ranks[0].pid')/environ" | xargs -0)" VIRTUAL_ENV=/venv
}

test_run_takes_the_callers_variables_to_a_node() {
  start_sshd
  node far '' 'resources: {cpus: 1}'
  spinctl apply far.yaml
  local odd=$'a\\n\n"\xff' script='echo $HOME ${SLURM_JOB_ID-none} ${SSH_AUTH_SOCK-none} $RANK $OMP_NUM_THREADS $MASTER_ADDR'
  ODD=$odd run -- sh -c 'printf %s "$ODD" >$SPIN_OUTPUT_DIR/odd'
  same "$(cat runs/*/odd)" "$odd"
  same "$(SLURM_JOB_ID=7 SSH_AUTH_SOCK=/gone RANK=5 OMP_NUM_THREADS=3 MASTER_ADDR=other run -- sh -c "$script")" "$PWD none none 0 3 127.0.0.1"
  same "$(SLURM_JOB_ID=7 run --env SLURM_JOB_ID -- echo '$(SLURM_JOB_ID)')" 7
  exits 2 '--env ABSENT: it is not set' run --env ABSENT -- true

  shell_job job 'echo ${PYTHONPATH-none}'
  PYTHONPATH=/here run_job job
  same "$(spinctl logs job)" none
}

test_python_that_prints_is_not_taken_for_hung() {
  unset PYTHONUNBUFFERED
  printf 'import time\nfor line in range(9):\n    print(line)\n    time.sleep(0.5)\n' >slow.py
  spec job "command: [$(python3 -c 'import sys; print(sys.executable)'), slow.py]" 'files: [slow.py]' 'resources: {cpus: 0.1}' \
    'restart: {max_restarts: 0, hang_timeout: 3s}'
  run_job job
  same "$(spinctl logs job | xargs)" '0 1 2 3 4 5 6 7 8'
}

test_a_secret_reaches_ranks_and_nothing_else() {
  local secret=planted-$RANDOM-$RANDOM
  spinctl status
  shell_job job "printf %s \$TOKEN | rev >$PWD/seen; printf 'is %.9s' \$TOKEN; sleep 0.1; echo \$TOKEN | cut -c10-; until [ -e $PWD/go ]; do sleep 0.02; done; exit 3" \
    'secrets: [TOKEN]' 'restart: {max_restarts: 0}'
  exits 2 'job: its secret TOKEN is not set in this shell' spinctl apply job.yaml
  TOKEN=$secret spinctl apply job.yaml
  eventually has_log job 'is ***'
  same "$(rev seen)" "$secret"
  exits 1 '' pgrep -f "$secret"
  same "$(search grep -rl "$secret" . | xargs stat -c '%a %n')" '600 ./home/jobs/1/private.json'

  touch go
  await job '.phase == "Failed"'
  has "$(events job)" 'is ***'
  spinctl backup saved
  lacks "$(spinctl status job -o json; events job; spinctl get job -o yaml; spinctl logs job)" "$secret"
  same "$(search grep -rl "$secret" .)" ./home/jobs/1/private.json
}

test_applying_again_changes_values_and_runs_nothing() {
  shell_job job "echo \$TOKEN \$PYTHONPATH >>$PWD/seen; [ -e $PWD/end ] || exec sleep 600" 'secrets: [TOKEN]'
  TOKEN=one PYTHONPATH=/a spinctl apply job.yaml
  eventually test -s seen
  same "$(TOKEN=one PYTHONPATH=/b spinctl apply job.yaml)" 'job: unchanged'
  TOKEN=two PYTHONPATH=/b exits 0 'unchanged; its next attempt gets the new values of its secrets' spinctl apply job.yaml
  same "$(status job '[.phase, .attempt]')" '["Running",1]'
  spinctl suspend job
  touch end
  spinctl resume job --wait
  same "$(xargs <seen)" 'one /a two /a'
  TOKEN=three PYTHONPATH=/c spinctl apply job.yaml
  same "$(status job '[.phase, .attempt]')" '["Succeeded",2]'
}

test_a_job_does_not_run_without_its_secret() {
  shell_job job "echo \$TOKEN >>$PWD/seen; [ -e $PWD/go ]" 'secrets: [TOKEN]' 'restart: {max_restarts: 0}'
  TOKEN=one exits 1 '' spinctl apply job.yaml --wait
  spinctl backup saved
  export SPIN_HOME=$PWD/home2
  spinctl restore saved
  touch go
  exits 1 'the value of its secret TOKEN is gone' spinctl resume job --wait
  TOKEN=two spinctl apply job.yaml
  spinctl resume job --wait
  same "$(xargs <seen)" 'one two'
}

# does_not_start CODE CAUSE COMMAND...
does_not_start() {
  exits "$1" "$2" run -- "${@:3}"
  exits "$1" "$2" run --setup true -- "${@:3}"
}

test_a_command_that_cannot_start_says_why() {
  printf '#!/opt/absent/python\n' >lost
  printf '#!/usr/bin/env absent-python\n' >unknown
  printf '#!/bin/sh\r\necho\r\n' >windows
  printf '#!/usr/bin/env sh\r\necho\r\n' >windows-env
  printf 'print("hello")\n' >bare.py
  printf 'echo "$1"\n' >bare
  printf '#!/bin/sh\nabsent-tool\n' >own-fault
  cp "$(type -P true)" foreign
  printf '\xf3' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
  cc -x c -o loaderless -Wl,--dynamic-linker=/lib/absent.so - <<<'int main(void) {}'
  ln -s /opt/absent/python dangling
  chmod +x lost unknown windows* bare* own-fault foreign
  echo true >plain

  does_not_start 127 'names an interpreter in its #! line that does not start: cannot run "/opt/absent/python"' ./lost
  does_not_start 127 'does not start: the command "absent-python" is not in the PATH' ./unknown
  does_not_start 127 'has Windows line ends' ./windows
  does_not_start 127 'has Windows line ends' ./windows-env
  does_not_start 2 'has no #! line' ./bare.py
  does_not_start 126 'is not executable; run chmod +x' ./plain
  does_not_start 126 'is built for riscv' ./foreign
  does_not_start 127 'needs the loader /lib/absent.so' ./loaderless
  does_not_start 127 'is a link to "/opt/absent/python"' ./dangling
  does_not_start 126 'is a folder' /usr
  does_not_start 127 'write ./bare' bare
  does_not_start 127 'give each word of the command separately' 'python3 train.py'
  does_not_start 127 'rank 0 on local exited with code 127' ./own-fault
  same "$(run -- ./bare word)" word

  spec large 'command: ["true"]' "env: {LARGE: $(printf '%03000000d' 0 | tr 0 x | cut -c-$((33 * $(getconf PAGESIZE))))}" 'restart: {max_restarts: 0}'
  exits 1 'KiB in LARGE; Linux allows' spinctl apply large.yaml --wait
}

test_a_command_whose_folder_hangs_can_be_cancelled() {
  mount_file_server served
  mkdir served/project
  shell_job first "until [ -e $PWD/go ]; do sleep 0.02; done"
  shell_job job true "workdir: $PWD/served/project" 'after: [first]' 'restart: {grace_period: 10m}'
  spinctl apply first.yaml job.yaml
  freeze
  touch go
  await job '.phase == "Running"'
  timeout 60 spinctl cancel job
  thaw
}
