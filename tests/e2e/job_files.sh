# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the scripts are for the ranks' shells; scratch and tests are set by the runner
# A job's files behave as on a local disk: what comes home, and what the next attempt finds.

use_a_blind_node() {
  start_blind_sshd
  node a ''
  spinctl apply a.yaml
}

# contents FOLDER: each file's name and lines.
contents() { (cd "$1" && grep -r '' --exclude-dir=.spin . | LC_ALL=C sort | xargs); }
has_contents() { [[ $(contents "$1" 2>/dev/null) == "$2" ]]; }

working_folder_comes_home() {
  mkdir conf
  echo given | tee x edited gone conf/kept >conf/changed
  cat >script <<'SCRIPT'
if [ -e model.pt ]; then exec grep -r '' . --exclude=script; fi
echo w >model.pt
echo more | tee -a edited >>conf/changed
rm gone
mkdir __pycache__ env checkpoints
echo checkpoints | tee .gitignore __pycache__/a.pyc env/pyvenv.cfg >checkpoints/1
SCRIPT
  shell_job job 'exec sh script' 'files: [x, edited, gone, conf, script]'
  run_job job
  same "$(contents runs/job)" "$(printf './work/%s ' .gitignore:checkpoints checkpoints/1:checkpoints conf/changed:{given,more} edited:{given,more})./work/model.pt:w"

  echo anew >edited
  run_job job
  same "$(spinctl logs job 2>/dev/null | LC_ALL=C sort | xargs)" \
    './.gitignore:checkpoints ./checkpoints/1:checkpoints ./conf/changed:given ./conf/changed:more ./conf/kept:given ./edited:anew ./model.pt:w ./x:given'
  same "$(contents runs/job/superseded)" './attempt-2/replaced/work/edited:given ./attempt-2/replaced/work/edited:more'

  shell_job other 'cat conf/changed' 'files: [x, edited, gone, conf, script]'
  run_job other
  same "$(spinctl logs other) $(ls -A runs/other)" 'given '
}

test_the_working_folder_comes_home() { working_folder_comes_home; }

test_the_working_folder_comes_home_from_a_node() {
  use_a_blind_node
  working_folder_comes_home
}

test_the_working_folder_comes_home_from_a_node_that_sees_output_dir() {
  start_sshd
  node a ''
  spinctl apply a.yaml
  working_folder_comes_home
}

# Each attempt moves a file that has come home. The last also moves one back, and deletes two.
moving_files_into_output_dir_keeps_them() {
  cat >script <<SCRIPT
work=\$SPIN_OUTPUT_DIR/work
mkdir -p \$work
if [ \$SPIN_ATTEMPT = 1 ]; then
  echo 1 | tee moved copied rotated later back old >/dev/null
  until [ -e $PWD/go ]; do sleep 0.05; done
  mv moved \$work/moved; cp -p copied \$work/copied; rm copied rotated
  exit 1
fi
mv later \$work/later; rm back old; mv \$work/back back
SCRIPT
  shell_job job 'exec sh script' 'files: [script]'
  spinctl apply job.yaml
  eventually has_contents runs/job "$(printf './work/%s:1 ' back copied later moved old rotated | xargs)"
  touch go
  succeeds job
  same "$(contents runs/job)" './work/back:1 ./work/copied:1 ./work/later:1 ./work/moved:1'
}

test_moving_files_into_output_dir_keeps_them() { moving_files_into_output_dir_keeps_them; }

test_moving_files_into_a_nodes_output_dir_keeps_them() {
  use_a_blind_node
  moving_files_into_output_dir_keeps_them
}

test_commands_that_share_an_output_dir_have_their_own_working_folders() {
  local name
  use_a_blind_node
  for name in one two; do
    shell_job $name "[ -e state ] || { echo $name >state; truncate -s 2M large; ln -s \$PWD/state link; exit 1; }; echo more >>link" \
      'output_dir: runs/both'
    run_job $name
  done
  same "$(cat runs/both/{work,work-two}/{state,link} | xargs)" 'one more one more two more two more'
  cp -a runs/both runs/copy
  shell_job copy 'cat state'
  run_job copy
  same "$(spinctl logs copy | xargs)" 'one more'
}

test_files_come_home_when_the_link_to_them_is_removed() {
  use_a_blind_node
  cat >script <<'SCRIPT'
link=$(dirname "$SPIN_OUTPUT_DIR")
[ -L "$link" ] || exit 0
rm "$link"
until [ -L "$link" ]; do sleep 0.05; done
echo early >"$SPIN_OUTPUT_DIR/log"
until rm "$link" && mkdir "$link"; do :; done
mkdir -p "$SPIN_OUTPUT_DIR/final"
echo late | tee "$SPIN_OUTPUT_DIR/log" >"$SPIN_OUTPUT_DIR/final/model"
echo "$link"
SCRIPT
  shell_job job 'exec sh script' 'files: [script]'
  run_job job
  same "$(contents runs/job)" './final/model:late ./log:late ./log~:early'
  [[ ! -e $(spinctl logs job) ]] || die "the folder in the link's place is left"
}

test_files_come_home_from_a_full_disk() {
  unshare --mount true || skip "a small disk needs root"
  mkdir disk && mount -t tmpfs -o size=96m small disk && ln -s disk nodes
  use_a_blind_node
  shell_job job 'echo model >$SPIN_OUTPUT_DIR/model; cat /dev/zero >ballast 2>/dev/null; true'
  run_job job
  same "$(<runs/job/model) $(find runs/job/work/ballast -size +1M | wc -l)" 'model 1'
  eventually has_no_gangs disk
}

has_no_gangs() { [[ -z $(find "$1" -path '*/gangs/*') ]]; }

test_files_that_cannot_be_listed_stay_on_their_node() {
  use_a_blind_node
  shell_job job 'echo only >model; for k in $(seq 25); do mkdir new; mv deep new/$(printf %0200d 0) 2>/dev/null; mv new deep; done'
  spinctl apply job.yaml
  await job '.phase == "Failed"'
  spinctl shutdown
  eventually node_is a Ready
  eventually eval '[[ $(spinctl node list) == *"too long"* ]]'
  same "$(search find nodes -maxdepth 7 -name model -exec cat {} +)" only
}

test_the_working_folder_outlasts_its_agent() {
  shell_job job 'if [ -e open ]; then exec cat open; fi; exec 3>open; echo unsent >&3; echo up; sleep 600'
  spinctl apply job.yaml
  eventually has_log job up
  kill -KILL "$(agent_pid job 0)"
  succeeds job
  same "$(spinctl logs job 2>/dev/null | xargs) $(contents runs/job)" 'up unsent ./work/open:unsent'
}

test_paths_and_links_outlast_a_restart_and_a_move() {
  use_a_blind_node
  cat >script <<SCRIPT
echo "\$SPIN_OUTPUT_DIR \$(pwd)" >>$PWD/paths
pwd -P >>$PWD/real_paths
step=\$(cat "\$SPIN_OUTPUT_DIR/latest/step" 2>/dev/null || echo 0)
mkdir -p "\$SPIN_OUTPUT_DIR/ckpt"
echo \$((step + 1)) | tee "\$SPIN_OUTPUT_DIR/ckpt/step" >state
ln -sfn "\$SPIN_OUTPUT_DIR/ckpt" "\$SPIN_OUTPUT_DIR/latest"
ln -sf "\$PWD/state" "\$SPIN_OUTPUT_DIR/state"
echo "attempt \$SPIN_ATTEMPT saved"
case \$SPIN_ATTEMPT in 1) exit 1 ;; 2) sleep 600 ;; esac
SCRIPT
  shell_job job 'exec sh script' 'files: [script]'
  spinctl apply job.yaml
  eventually has_log job 'attempt 2 saved'
  same "$(uniq real_paths | wc -l)" 1
  node b ''
  sed -i 's|/nodes$|/elsewhere|' b.yaml
  spinctl apply b.yaml
  spinctl node drain a
  succeeds job
  same "$(status job '.ranks[0].node') $(wc -l <paths) $(uniq paths | wc -l)" 'b 3 1'
  same "$(cat runs/job/latest/step runs/job/state | xargs)" '3 3'
  [[ ! -L $(dirname "$(head -n 1 paths | cut -d' ' -f1)") ]] || die "the link in /tmp is left"
}

# Root can write in any folder, so this needs the hosts' own user.
test_modes_and_odd_files_survive_and_the_node_is_cleaned() {
  start_hosts 1
  cat >script <<'SCRIPT'
cd "$SPIN_OUTPUT_DIR"
if [ "$SPIN_ATTEMPT" = 1 ]; then
  mkdir -p sub/.spin locked empty was_folder
  echo 1 | tee private sub/.spin/f same locked/f was_folder/f was_file >/dev/null
  chmod 600 private; chmod 555 locked; touch -d @1000000000 same
  exit 1
fi
stat -c '%n %a' private locked empty sub/.spin/f
echo 2 >same; touch -d @1000000000 same
chmod u+w locked; mv locked/f locked/g; chmod u-w locked
rm -r was_folder was_file; mkdir was_file; echo 2 | tee was_folder was_file/f >/dev/null
SCRIPT
  shell_job job 'umask 022; exec sh script' 'files: [script]'
  run_job job
  same "$(spinctl logs job 2>/dev/null | xargs)" 'private 600 locked 555 empty 755 sub/.spin/f 644'
  cd runs/job || return
  same "$(stat -c %a private locked empty | xargs) $(stat -c %Y same) $(ls locked)" '600 555 755 1000000000 g'
  same "$(cat sub/.spin/f same was_folder was_file/f | xargs)" '1 2 2 2'
  [[ ! -e superseded ]] || die "something was set aside"
  cd "$scratch" || return
  eventually node_is_clean
}

node_is_clean() { [[ -z $(find "$(host_disk 1)" -path '*/gangs/*' -o -path '*/jobs/*') ]]; }

# SPIN_TEST_FILES sets the size of a batch.
test_three_batches_of_files_and_a_restart() {
  local batch=${SPIN_TEST_FILES:-7000} k
  unshare --mount true || skip "a disk in memory needs root"
  mkdir disk && mount -t tmpfs quick disk && mkdir disk/{nodes,runs} && ln -s disk/{nodes,runs} .
  use_a_blind_node
  cat >script <<SCRIPT
cd "\$SPIN_OUTPUT_DIR"
[ "\$SPIN_ATTEMPT" = 1 ] || exec sh -c 'find . -type f -exec cat {} + | wc -l'
for k in 1 2 3; do
  mkdir \$k; seq $batch | split -l 1 -a 6 - \$k/; echo >\$k/last
  until [ -e $PWD/seen\$k ]; do sleep 0.05; done
done
exit 1
SCRIPT
  shell_job job 'exec sh script' 'files: [script]'
  spinctl apply job.yaml
  touch seen3
  for k in 1 2; do
    eventually test -e runs/job/$k/last
    touch seen$k
  done
  succeeds job
  same "$(spinctl logs job 2>/dev/null) $(find runs/job -type f | wc -l)" "$((3 * batch + 3)) $((3 * batch + 3))"
  k=$(awk '/VmHWM/ { print $2 }' "/proc/$(controller_pid)/status")
  echo "the controller took $k KiB, and $(awk '{ print $14, "+", $15 }' "/proc/$(controller_pid)/stat") ticks"
  grep -q libasan "/proc/$(controller_pid)/maps" || ((k < 100000)) || die "the controller took $k KiB"
}

bytes_received() { ss -Htni "dport = :$port" | grep -o 'bytes_received:[0-9]*' | cut -d: -f2 | sort -n | tail -n 1; }

test_a_log_travels_by_its_new_bytes_and_outlasts_the_users_edits() {
  local before
  use_a_blind_node
  shell_job job "cd \$SPIN_OUTPUT_DIR; head -c 3000000 /dev/urandom | base64 >train.log; echo result >model
    for k in 1 2 3; do until [ -e $PWD/go\$k ]; do sleep 0.05; done; echo line \$k >>train.log; done; cksum <train.log"
  spinctl apply job.yaml
  eventually test -e runs/job/model -a -e runs/job/train.log
  before=$(bytes_received)
  touch go1
  eventually grep -q 'line 1' runs/job/train.log
  (($(bytes_received) - before < 400000)) || die "the whole log came again"

  echo "my note" >runs/job/train.log
  touch go2
  eventually grep -q 'line 2' runs/job/train.log
  same "$(contents runs/job/superseded)" './attempt-1/replaced/train.log:my note'

  rm -r runs/job
  touch go3
  succeeds job
  same "$(cksum <runs/job/train.log) $(<runs/job/model)" "$(spinctl logs job) result"
}

test_what_loses_a_clash_is_kept() {
  use_a_blind_node
  node b ''
  spinctl apply b.yaml
  shell_job job 'echo $RANK | tee model $SPIN_OUTPUT_DIR/result; echo alike >same' 'ranks: 2' 'ranks_per_node: 1'
  run_job job
  same "$(contents runs/job)" './result:0 ./superseded/attempt-1/b/result:1 ./superseded/attempt-1/b/work/model:1 ./work/model:0 ./work/same:alike'
}

# SPIN_TEST_SEEDS names other seeds, and SPIN_TEST_ROUNDS makes each longer.
test_random_operations_end_as_on_a_local_disk() {
  local seed rounds=${SPIN_TEST_ROUNDS:-4} round
  start_hosts 1 6s
  cp "$tests/e2e/fakes/random_files.sh" .
  for seed in ${SPIN_TEST_SEEDS:-1}; do
    echo "seed $seed"
    mkdir -p "local$seed"/{output,work}
    shell_job "job$seed" "exec bash random_files.sh $seed $rounds" 'files: [random_files.sh]' 'restart: {max_restarts: 100}'
    spinctl apply "job$seed.yaml"
    (cd "local$seed/work" && SPIN_OUTPUT_DIR=$scratch/local$seed/output bash "$scratch/random_files.sh" "$seed" "$rounds" undisturbed >../log)
    for ((round = 1; round < rounds; round++)); do
      eventually has_log "job$seed" "round $round:"
      case $(((seed + round) % 3)) in
        0) cluster cut 1 && sleep 3.2 && cluster mend 1 ;;
        1) controller_pid | xargs kill -KILL ;;
      esac
    done
    succeeds "job$seed"
    # The command has described its files after each round, which shows that every restart found them as they were.
    diff "local$seed/log" <(spinctl logs "job$seed" 2>/dev/null)
    mv "local$seed/work" "local$seed/output"
    diff <(bash random_files.sh describe "$scratch/local$seed/output") <(bash random_files.sh describe "$scratch/runs/job$seed")
  done
}
