# shellcheck shell=bash
# shellcheck disable=SC2154 # build, tests and scratch are set by the runner
# How the engine gets to a GPU. Nothing here needs one.

# shellcheck source=tests/e2e/lib/gpus.sh
source "$tests/e2e/lib/gpus.sh"

gpu_bytes() { spinctl plan "$1.yaml" -o json 2>/dev/null | jq '.gpu_memory_per_rank_bytes > 0'; }
no_controller() { [[ ! $(controller_pid) ]]; }

test_only_a_new_job_gets_gpus_unasked() {
  export SPIN_CUDA_MODULE=$PWD/broken.so
  touch broken.so
  training old 1 'max_steps: 2'
  training new 1 'max_steps: 2'
  gpu_node ''
  spinctl apply here.yaml
  gpu_node $spare_gpus
  exits 0 'old: it trains on CPUs; "resources: {gpus: 1}" moves it' spinctl apply here.yaml old.yaml --wait
  same "$(spinctl apply old.yaml 2>&1)" 'old: unchanged'
  exits 1 'new: each rank trains on a GPU' spinctl apply new.yaml --wait
  has "$(status new .reason)" "cannot load Spin's CUDA module"
  same "$(status new .attempt)" 1
  sed -i 's/resources: {/&gpus: 0, /' new.yaml
  lacks "$(spinctl apply here.yaml new.yaml 2>&1)" 'trains on'
  succeeds new
  same_weights new old
}

test_a_build_without_cuda_trains_on_cpus() {
  fake_driver
  export SPIN_CUDA_MODULE=$PWD/absent.so LD_LIBRARY_PATH=$PWD/driver FAKE_GPUS=$PWD
  training alone 1 'max_steps: 2'
  training job 1 'max_steps: 2'
  CUDA_VISIBLE_DEVICES=0 exits 0 'has no CUDA module, so new jobs train on CPUs' spin-agent train alone.yaml
  exits 0 'has no CUDA module, so new jobs train on CPUs' spinctl apply job.yaml --wait
  same_weights job alone
}

test_plan_finds_the_default_without_a_controller() {
  fake_driver
  export SPIN_CUDA_MODULE=$PWD/broken.so LD_LIBRARY_PATH=$PWD/driver FAKE_GPUS=$PWD
  touch broken.so
  training held 1 'max_steps: 2' 'node_selector: {gpu_model: Fake-H100}'
  training new 1 'max_steps: 2'
  same "$(gpu_bytes held) $(gpu_bytes new)" 'true true'
  [[ ! -e $SPIN_HOME/spin.db ]] || die "plan made a database"
  exits 1 'each rank trains on a GPU' spinctl apply held.yaml --wait
  gpu_node ''
  spinctl apply here.yaml
  same "$(gpu_bytes held) $(gpu_bytes new)" 'true false'
  spinctl shutdown
  eventually no_controller
  same "$(gpu_bytes held) $(gpu_bytes new)" 'true false'
  no_controller || die "plan started the controller"
  # A job keeps its GPUs even under a build that cannot use them.
  SPIN_CUDA_MODULE=$PWD/absent.so exits 0 'held: unchanged' spinctl apply held.yaml
}

test_slurm_gives_only_the_gpus_that_it_names() {
  local visible
  fake_driver
  touch broken.so
  training job 1 'max_steps: 1'
  local srun=(env -u RANK -u CUDA_VISIBLE_DEVICES "LD_LIBRARY_PATH=$PWD/driver" "SPIN_CUDA_MODULE=$PWD/broken.so"
    SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0)
  for visible in UNSET= CUDA_VISIBLE_DEVICES={,-1,NoDevFiles}; do
    exits 0 '' "${srun[@]}" "$visible" spin-agent train job.yaml --fresh
  done
  for visible in CUDA_VISIBLE_DEVICES={2,GPU-0a,MIG-0a}; do
    exits 2 "cannot load Spin's CUDA module" "${srun[@]}" "$visible" spin-agent train job.yaml --fresh
  done
}

test_without_a_controller_a_missing_gpu_is_bad_input() {
  training job 1 'max_steps: 2'
  on_gpus job
  SPIN_CUDA_MODULE=$PWD/absent.so exits 2 'this build of Spin cannot use GPUs' spin-agent train job.yaml
  SPIN_CUDA_MODULE=$PWD/job.yaml exits 2 "cannot load Spin's CUDA module" spin-agent train job.yaml
  sed -i 's/gpus: 1/gpus: 2/' job.yaml
  exits 2 'ask for more ranks instead' spin-agent train job.yaml
}

library_of_gpu_agent() { grep -F "/$1" "/proc/$(pgrep -nf "spin-agent attach $scratch/nodes/.*-gpu-")/maps"; }

test_the_module_travels_only_to_nodes_with_gpus() {
  [[ -e $build/bin/libspin-cuda.so ]] || skip "this build has no CUDA module"
  [[ ! -e /dev/nvidiactl && ! -e /proc/driver/nvidia && ! -e /dev/dxg ]] || skip "this machine has a GPU"
  start_sshd
  node plain ''
  exits 0 'it is Ready' spinctl apply plain.yaml
  same "$(search find nodes -name 'libspin-cuda.so')" ''
  node gpu '' 'resources: {gpu_ids: [0]}'
  exits 0 'it is Ready' spinctl apply gpu.yaml
  training job 1 'max_steps: 2'
  on_gpus job
  exits 1 "install NVIDIA's driver" spinctl apply job.yaml --wait
  same "$(status job .attempt)" 1
  # The node's libc is ours, so the agent runs on that, and still on its own other libraries.
  has "$(library_of_gpu_agent libglib)" "$scratch/nodes/spin-agents/"
  lacks "$(library_of_gpu_agent libc.so)" "$scratch"

  # On a node whose libc will not do, it runs on ours, and still finds the module.
  spinctl shutdown
  eventually no_agents_left
  echo unusable >"$(echo nodes/spin-agents/*-cuda)/.links/libc.so.6"
  spinctl resume job
  exits 1 "install NVIDIA's driver" spinctl wait job
  has "$(library_of_gpu_agent libc.so)" "$scratch/nodes/spin-agents/"
}

# The agent is run by a loader, which heeds no LD_LIBRARY_PATH of itself.
test_nvidias_libraries_find_each_other_on_a_node() {
  fake_driver
  mkdir plugins
  cc -shared -fPIC -o plugins/libpart.so -x c /dev/null
  cc -shared -fPIC -o plugins/module.so -x c /dev/null -Wl,--no-as-needed -Lplugins -lpart
  printf 'Match all\nSetEnv HOME=%s LD_LIBRARY_PATH=%s FAKE_GPUS=%s\n' "$PWD" "$PWD/driver" "$PWD" >sshd_config
  start_sshd -f "$PWD/sshd_config"
  node gpu '' 'resources: {gpu_ids: [0]}'
  exits 0 'it is Ready' spinctl apply gpu.yaml
  same "$(node_status gpu .gpu_model)" Fake-H100
  training job 1 'max_steps: 2' "env: {SPIN_CUDA_MODULE: $PWD/plugins/module.so, LD_LIBRARY_PATH: $PWD/plugins}"
  on_gpus job
  exits 1 'undefined symbol: spin_cuda_module' spinctl apply job.yaml --wait
}

test_plan_tells_the_two_memories_apart() {
  local plain offloaded
  MODEL='n_embd: 256' training job 1 'bf16: true'
  same "$(spinctl plan job.yaml -o json | jq .gpu_memory_per_rank_bytes)" null
  on_gpus job
  has "$(spinctl plan job.yaml)" 'on the host: ZeRO stage 2 with offload_optimizer'
  plain=$(spinctl plan job.yaml -o json)
  echo '    deepspeed: {zero_optimization: {stage: 2, offload_optimizer: {device: cpu}}}' >>job.yaml
  offloaded=$(spinctl plan job.yaml -o json)
  # Weights and both moments leave the GPU, and arrive on the host.
  same "$(jq -n --argjson a "$plain" --argjson b "$offloaded" '(12 * $a.parameters) as $moved |
    $a.gpu_memory_per_rank_bytes - $b.gpu_memory_per_rank_bytes >= 0.9 * $moved and
    $b.memory_per_rank_bytes - $a.memory_per_rank_bytes >= $moved')" true
}

test_a_launched_rank_takes_the_gpu_of_its_local_rank() {
  emulate_gpus
  MODEL='n_embd: 8' training job 1 'max_steps: 1, per_device_train_batch_size: 1'
  sed -i 's/, validation: valid.txt//' job.yaml
  on_gpus job
  local srun=(env -u RANK SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=3)
  SPIN_EMULATED_GPUS=2 exits 2 "the node's rank 3, but only 2 GPUs" "${srun[@]}" spin-agent train job.yaml
  SPIN_EMULATED_GPUS=2 exits 2 "the node's rank 2, but only 2 GPUs" "${srun[@]}" RANK=0 WORLD_SIZE=1 LOCAL_RANK=2 spin-agent train job.yaml
  # As under --gpus-per-task=1.
  exits 0 'rank 0 trains on emulated' "${srun[@]}" spin-agent train job.yaml
}

test_a_launcher_and_the_controller_agree_on_emulated_gpus() {
  emulate_gpus
  fake_driver
  MODEL='n_embd: 8' training alone 2 'max_steps: 2, per_device_train_batch_size: 1'
  sed -i 's/, validation: valid.txt//' alone.yaml
  sed 's/name: alone/name: job/' alone.yaml >job.yaml
  local launch=(env -u CUDA_VISIBLE_DEVICES -u SLURM_JOB_ID "LD_LIBRARY_PATH=$PWD/driver" WORLD_SIZE=2 LOCAL_WORLD_SIZE=2)
  "${launch[@]}" RANK=1 LOCAL_RANK=1 spin-agent train alone.yaml >follower.log &
  exits 0 'each rank trains on a GPU' "${launch[@]}" RANK=0 LOCAL_RANK=0 spin-agent train alone.yaml
  wait $!
  has "$(<follower.log)" 'rank 1 trains on emulated'
  gpu_node $spare_gpus
  spinctl apply here.yaml
  run_job job
  same_weights job alone
  has "$(<follower.log)" 'NCCL: Using network Socket'
}

test_the_log_names_nccls_network() {
  emulate_gpus
  gpu_node $spare_gpus
  spinctl apply here.yaml
  tiny_on_gpus job 2 'env: {NCCL_COMM_BLOCKING: "1", NCCL_DEBUG: WARN}'
  run_job job
  has_log job '[1] NCCL: Using network Socket'
  has_log job '[1] NCCL_COMM_BLOCKING is turned off'
  lacks "$(spinctl logs job)" Bootstrap
  tiny_on_gpus verbose 2 'env: {NCCL_DEBUG: INFO}'
  run_job verbose
  has_log verbose 'NCCL INFO Bootstrap'
}

test_a_step_can_be_profiled() {
  emulate_gpus
  gpu_node $spare_gpus
  spinctl apply here.yaml
  tiny_on_gpus job 1 'env: {SPIN_PROFILE_STEP: "2"}'
  run_job job
  same "$(spinctl logs job | awk '$1 == "profile:" && $5 ~ /^(attention|adamw|cross)/ { print $5, $4 }' | sort | xargs)" \
    'adamw 1 attention 2 attention_backward 2 cross_entropy 1'
  sed -i 's/gpus: 1/gpus: 0/' job.yaml
  exits 1 'SPIN_PROFILE_STEP takes the number of a step, and needs a GPU' spinctl apply job.yaml --fresh --wait
}
