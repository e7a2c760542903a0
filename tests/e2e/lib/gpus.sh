# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # build is set by the runner, and the tests use spare_gpus
# Jobs on emulated GPUs.

# Numbers that no real GPU has, which someone might be using.
spare_gpus=60,61
gpu_node() { printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {cpus: 4, gpu_ids: [%s]}}\n' "$1" >here.yaml; }
on_gpus() { sed -i 's/resources: {.*}/resources: {gpus: 1}/' "$1.yaml"; }

use_fake_gpus() {
  fake_driver
  export LD_LIBRARY_PATH=$PWD/driver FAKE_GPUS=$PWD
}

uuid() { echo "GPU-fake-$1-$FAKE_GPUS"; }
this_machine() { printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {%s}}\n' "$1" | spinctl apply -; }

emulate_gpus() {
  [[ -e $build/tests/cuda/libspin-cuda.so ]] || skip "this build has no CUDA module"
  export SPIN_CUDA_MODULE=$build/tests/cuda/libspin-cuda.so SPIN_CUDA_LIBRARIES=$build/tests/cuda XDG_CACHE_HOME=$PWD/cache
}

# tiny_on_gpus NAME RANKS LINE...
tiny_on_gpus() {
  MODEL='n_embd: 8' training "$1" "$2" 'max_steps: 2, per_device_train_batch_size: 1' "${@:3}"
  sed -i 's/, validation: valid.txt//' "$1.yaml"
  on_gpus "$1"
}
