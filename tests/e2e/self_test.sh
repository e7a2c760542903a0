# shellcheck shell=bash
# shellcheck disable=SC2154 # build, tests and scratch are set by the runner
# The self-test that guards a GPU's first job, and `spinctl node check`.

# shellcheck source=tests/e2e/lib/gpus.sh
source "$tests/e2e/lib/gpus.sh"

self_tests_of() { spinctl logs "$1" | awk '/testing the kernels/ { count++ } END { print count + 0 }'; }
findings() { spinctl node check "$@" -o json | jq -r '.[] | "\(.node) \(.item) \(.state): \(.detail)"' || true; }

test_a_faulty_kernel_stops_a_job_by_name() {
  local fault
  emulate_gpus
  gpu_node $spare_gpus
  spinctl apply here.yaml
  for fault in rope:rope norm:layer_norm_backward attention:attention; do
    tiny_on_gpus "${fault%:*}" 2 "env: {SPIN_CUDA_MODULE: $build/tests/cuda/libfaulty_${fault%:*}.so}"
    exits 1 "failed the self-test of ${fault#*:} in fp32" spinctl apply "${fault%:*}.yaml" --wait
    same "$(status "${fault%:*}" '[.attempt, .step]')" '[1,0]'
  done
  SPIN_CUDA_MODULE=$build/tests/cuda/libfaulty_norm.so tiny_on_gpus alone 1
  for _ in tested recalled; do
    SPIN_CUDA_MODULE=$build/tests/cuda/libfaulty_norm.so exits 2 'self-test of layer_norm_backward' spin-agent train alone.yaml
  done
}

test_a_wrong_sum_across_ranks_stops_a_job() {
  emulate_gpus
  gpu_node $spare_gpus
  # An emulated module is also the NCCL that can reach its memory.
  ln -s "$build/tests/cuda/libfaulty_exact.so" libnccl.so.2
  tiny_on_gpus job 2 "env: {SPIN_CUDA_MODULE: $PWD/libnccl.so.2, SPIN_CUDA_LIBRARIES: $PWD}"
  exits 1 'failed the self-test of the sum across ranks' spinctl apply here.yaml job.yaml --wait
  same "$(status job '[.attempt, .step]')" '[1,0]'
}

test_a_verdict_holds_for_one_card_driver_and_cublas() {
  emulate_gpus
  gpu_node 60
  spinctl apply here.yaml
  tiny_on_gpus first 1
  tiny_on_gpus same 1
  tiny_on_gpus cublas 1 'env: {SPIN_EMULATED_CUBLAS: "130200"}'
  tiny_on_gpus driver 1 'env: {SPIN_EMULATED_DRIVER: "13990"}'
  tiny_on_gpus card 1
  spinctl apply first.yaml same.yaml cublas.yaml driver.yaml --wait
  gpu_node 61
  spinctl apply here.yaml card.yaml --wait
  same "$(for name in first same cublas driver card; do self_tests_of $name; done | xargs)" '1 0 1 1 1'
}

test_node_check_replaces_a_verdict() {
  emulate_gpus
  gpu_node 60
  spinctl apply here.yaml
  exits 0 'emulated sm_90 at 00000000:3B:00.0 passed the self-test' spinctl node check
  tiny_on_gpus job 1
  echo -n 'the GPU once failed' >"$(echo home/agents/*-here-*/self-tests/*)"
  exits 1 'the GPU once failed. Another GPU' spinctl apply job.yaml --wait
  spinctl node check here
  spinctl resume job
  succeeds job
  same "$(self_tests_of job)" 0
  exits 1 'failed the self-test of rope' spinctl node check --env "SPIN_CUDA_MODULE=$build/tests/cuda/libfaulty_rope.so"
  has "$(findings --env SPIN_EMULATED_GPU=75)" 'it has no bf16, so use fp16'
  has "$(findings --env SPIN_EMULATED_NCCL=old)" "here NCCL warning: only jobs of one rank can run: this node's NCCL is too old"
  has "$(findings --env SPIN_EMULATED_DRIVER=12040)" "GPU 60 failed: this node's NVIDIA driver is for CUDA 12.4"
  exits 2 'there is no node "gpu9"' spinctl node check gpu9
}

test_node_check_leaves_gpus_in_use_alone() {
  emulate_gpus
  use_fake_gpus
  echo $$ >./3
  spec job 'command: [sleep, "600"]' 'resources: {gpus: 1}'
  spinctl apply job.yaml
  await_step job 0
  same "$(findings | grep -o 'GPU . [a-z]*' | xargs)" 'GPU 0 skipped GPU 1 failed GPU 2 ok GPU 3 skipped'
}

test_node_check_keeps_jobs_off_its_gpus() {
  local checker
  emulate_gpus
  gpu_node 60
  spinctl apply here.yaml
  # The probe waits in opening its module, until that has a writer.
  mkfifo stuck.so
  spinctl node check --env "LD_PRELOAD=$PWD/stuck.so" >found &
  checker=$!
  eventually pgrep -f "probe $PWD/home/"
  spec job 'command: ["true"]' 'resources: {gpus: 1}'
  spinctl apply job.yaml
  has "$(status job .reason)" 'is testing the GPUs of here'
  same "$(spinctl run -- echo on CPUs)" 'on CPUs'
  kill -KILL "$(pgrep -f "probe $PWD/home/")"
  if wait $checker; then die "the check passed"; fi
  has "$(<found)" 'the check crashed'
  succeeds job
}

test_node_check_names_a_broken_driver() {
  use_fake_gpus
  touch mismatch
  exits 1 'does not start (version mismatch)' spinctl node check
}

test_node_check_names_all_that_is_missing() {
  local found
  [[ -e $build/bin/libspin-cuda.so ]] || skip "this build has no CUDA module"
  [[ ! -e /dev/nvidiactl && ! -e /proc/driver/nvidia && ! -e /dev/dxg ]] || skip "this machine has a GPU"
  start_sshd
  node plain ''
  node gpu '' 'resources: {gpu_ids: [0]}'
  node gone 'port: 1'
  exits 0 'node gpu: created; it is Ready' spinctl apply plain.yaml gpu.yaml gone.yaml
  mkdir broken
  touch broken/lib{cublasLt.so.13,nccl.so.2}
  found=$(findings --env "SPIN_CUDA_LIBRARIES=$PWD/broken")
  has "$(grep '^gpu driver failed' <<<"$found")" "install NVIDIA's driver"
  has "$(grep '^gpu cuBLAS failed' <<<"$found")" 'install cuBLAS 13'
  has "$(grep '^gpu NCCL warning' <<<"$found")" 'install NCCL'
  has "$found" 'gone agent failed: '
  exits 0 'none was found' spinctl node check plain
  exits 1 'failed' spinctl node check gpu
}
