# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# A command's SPIN_OUTPUT_DIR while it runs, on nodes that do not see output_dir.

home_holds() { [[ $(cd runs/job && grep -r '' --exclude-dir={.spin,superseded} . | sort | xargs) == "$1" ]]; }

test_a_scripts_checkpoint_survives_the_loss_of_its_node() {
  start_blind_sshd
  node a '' 'timeout: 4s'
  spinctl apply a.yaml
  cat >train <<'SCRIPT'
after() { until [ -e "$OLDPWD/$1" ]; do sleep 0.05; done; }
cd "$SPIN_OUTPUT_DIR"
[ "$SPIN_ATTEMPT" = 1 ] || exec grep -r '' .
mkdir step1; echo one >step1/model
after second
mkdir part; echo two >part/model; mv part step2; rm -r step1
after third
mkdir step3; echo three >step3/model; exec 3>step3/optimizer; echo half >&3; rm -r step2; echo begun >marker
sleep 600
SCRIPT
  shell_job job 'exec sh train' 'workdir: .'
  spinctl apply job.yaml
  eventually test -e runs/job/step1/model
  controller_pid | xargs kill -KILL
  touch second
  same "$(status job .attempt)" 1
  eventually home_holds ./step2/model:two
  touch third
  eventually test -e runs/job/marker

  local agent
  agent=$(agent_pid job 0)
  kill -STOP "$agent"
  node b ''
  spinctl apply b.yaml
  await job '.attempt == 2'
  kill -CONT "$agent"
  succeeds job
  same "$(spinctl logs job 2>/dev/null | sort | xargs)" './marker:begun ./step2/model:two'
  home_holds './marker:begun ./step2/model:two'
  lacks "$(events job)" Warning
}

test_the_lowest_rank_wins_over_one_that_writes_at_home_later() {
  start_blind_sshd
  node a ''
  spinctl apply a.yaml
  spinctl node add here local --cpus 2
  eventually node_is a Ready
  shell_job job 'cd $SPIN_OUTPUT_DIR; if [ $RANK = 0 ]; then echo 0 >clash; echo 0 >gone; else until [ -e clash -a -e gone ]; do sleep 0.05; done; echo 1 >clash; touch $OLDPWD/done; fi
    until [ -e $OLDPWD/done ]; do sleep 0.05; done; [ $RANK = 1 ] || rm gone' 'ranks: 2' 'ranks_per_node: 1' 'workdir: .'
  run_job job
  same "$(status job '.ranks | map(.node)')" '["a","here"]'
  home_holds ./clash:0
  same "$(cd runs/job/superseded && grep -r '' .)" ./attempt-1/replaced/clash:1
}
