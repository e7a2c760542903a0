# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154,SC2317 # the scripts are for the ranks' shells; the runner sets tests and build
# Which GPUs a controller may take, and how controllers that know nothing of each other stay apart.

# shellcheck source=tests/e2e/lib/gpus.sh
source "$tests/e2e/lib/gpus.sh"

# gpu_job NAME GPUS SCRIPT: it prints its GPUs, and never opens them, like a program that is slow to start.
gpu_job() {
  spec "$1" "command: [sh, -c, 'echo \$CUDA_VISIBLE_DEVICES; $3']" "resources: {cpus: 0.1, gpus: $2}" 'workdir: .' \
    'restart: {max_restarts: 0}'
}
elsewhere() { SPIN_HOME=$PWD/home2 "$@"; }

# The second agent has looked before the first locks, so it learns of the lock by being refused. That is no restart.
test_two_controllers_get_different_gpus() {
  use_fake_gpus
  gpu_job first 1 'sleep 600'
  gpu_job second 1 '[ $SPIN_ATTEMPT-$TORCHELASTIC_RESTART_COUNT = 1-0 ]'
  elsewhere this_machine 'cpus: 4'
  spinctl apply first.yaml
  await_step first 0
  elsewhere run_job second
  lacks "$(spinctl logs first)" "$(elsewhere spinctl logs second)"
}

test_a_gang_gets_all_its_gpus_or_none_and_says_who_has_them() {
  use_fake_gpus
  gpu_job first 1 'until [ -e end ]; do sleep 0.05; done'
  gpu_job all 3 true
  gpu_job next 1 true
  elsewhere this_machine 'cpus: 4'
  this_machine 'cpus: 4, gpu_ids: [3]'
  spinctl apply first.yaml
  eventually has_log first "$(uuid 3)"
  elsewhere spinctl apply all.yaml
  elsewhere await all ".phase == \"Pending\" and (.reason // \"\" | contains(\"$(id -un) holds GPU 3\"))"
  this_machine 'cpus: 4, gpu_ids: [0, 3]'
  run_job next
  touch end
  elsewhere succeeds all
}

# The supervisor is stopped, so that the rank outlives the agent.
test_a_lock_lasts_as_long_as_the_rank_and_no_longer() {
  local rank supervisor
  use_fake_gpus
  gpu_job first 3 'exec sleep 600'
  gpu_job second 1 true
  spinctl apply first.yaml
  await_step first 0
  rank=$(status first '.ranks[0].pid')
  supervisor=$(parent "$rank")
  spinctl shutdown
  helpers+=("$supervisor")
  kill -STOP "$supervisor"
  kill -KILL "$(parent "$supervisor")"
  elsewhere spinctl apply second.yaml
  elsewhere await second '.reason // "" | contains("holds GPU 0")'
  kill -KILL "$supervisor"
  elsewhere succeeds second
  is_gone "$rank"
}

test_a_gpu_is_shared_only_if_both_nodes_say_always() {
  use_fake_gpus
  gpu_job first 1 'sleep 600'
  gpu_job second 1 true
  this_machine 'gpu_ids: [0]'
  elsewhere this_machine 'gpu_ids: [0], share_gpus: always'
  spinctl apply first.yaml
  await_step first 0
  elsewhere spinctl apply second.yaml
  elsewhere await second '.reason // "" | contains("holds GPU 0")'
  this_machine 'gpu_ids: [0], share_gpus: always'
  spinctl delete first
  spinctl apply first.yaml
  await_step first 0
  elsewhere succeeds second
  same "$(elsewhere spinctl run --gpus 1 -- printenv CUDA_VISIBLE_DEVICES)" "$(uuid 0)"
}

# Each rank marks its GPUs with folders, which only one can make. JOBS_EACH=50 is the full size.
test_two_users_never_hold_one_gpu() {
  local user jobs=${JOBS_EACH:-6} waiters=()
  ((EUID == 0)) || skip "being two users needs root"
  setpriv --reuid nobody "$build/bin/spinctl" --version >/dev/null || skip "other users cannot run this build"
  use_fake_gpus
  chmod 755 .
  mkdir -m 777 bin held
  printf '#!/bin/sh\nexec setpriv --reuid "$(stat -c %%u "$SPIN_HOME")" %s "$@"\n' "$build/bin/spinctl" >bin/spinctl
  chmod +x bin/spinctl
  PATH=$PWD/bin:$PATH
  cat >hold <<SCRIPT
cd $PWD/held; gpus=\$(echo \$CUDA_VISIBLE_DEVICES | tr ,/ ' _')
mkdir \$gpus && sleep 0.\$((N % 4 + 1)) && rmdir \$gpus
SCRIPT
  for user in nobody daemon; do
    install -d -o $user "home-$user" "$user"
    (
      export SPIN_HOME=$PWD/home-$user HOME=$PWD/$user
      cd $user || exit
      this_machine 'cpus: 4'
      for n in $(seq "$jobs"); do
        spec "job$n" "command: [sh, $scratch/hold]" "env: {N: '$n'}" "resources: {cpus: 0.1, gpus: $((1 + (n % 3 == 0)))}" \
          'restart: {max_restarts: 0}'
      done
      spinctl apply job*.yaml --wait >applied 2>&1 || die "$(<applied)"
      same "$(spinctl status -o json | jq 'map(select(.phase == "Succeeded")) | length')" "$jobs"
    ) &
    waiters+=($!)
  done
  wait "${waiters[0]}"
  wait "${waiters[1]}"
}

# CUDA's 0, 1 and 2 are nvidia-smi's 3, 2 and 0 here.
test_only_the_gpus_of_the_logins_cuda_visible_devices_are_used() {
  local visible expected
  use_fake_gpus
  while IFS='|' read -r visible expected; do
    CUDA_VISIBLE_DEVICES=$visible this_machine ''
    same "$(node_status here .gpus)" "$expected"
    spinctl shutdown
    eventually no_agents_left
  done <<<"|0
0,2,-1,1|2
GPU-fake,0|0
$(uuid 2), GPU-fake-3|2"

  spinctl node remove here
  # The travelling agent looks for the library only on a machine that has NVIDIA's devices.
  cc -shared -fPIC -Wl,-soname,libnvidia-ml.so.1 -o preloaded.so "$tests/e2e/fakes/nvml.c"
  start_sshd -o "ForceCommand=LD_PRELOAD=$PWD/preloaded.so ASAN_OPTIONS=verify_asan_link_order=0 FAKE_GPUS=$PWD CUDA_VISIBLE_DEVICES=1 exec sh"
  node a ''
  exits 0 'and 1 GPU' spinctl apply a.yaml
  gpu_job job 1 true
  echo '  node_selector: {name: a}' >>job.yaml
  run_job job
  same "$(spinctl logs job)" "$(uuid 2)"
  node a '' 'resources: {gpu_ids: [3]}'
  spinctl apply a.yaml
  spinctl delete job
  run_job job
  same "$(spinctl logs job)" "$(uuid 3)"
}
