# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# `per_device_train_batch_size: auto`.

# shellcheck source=tests/e2e/lib/gpus.sh
source "$tests/e2e/lib/gpus.sh"
# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

# fitting NAME RANKS ARGS LINE...: 32 rows a rank, in a model whose activations outweigh its weights.
fitting() {
  training "$1" "$2" "max_steps: 4, per_device_train_batch_size: auto, gradient_accumulation_steps: 4, $3" "${@:4}"
  sed -i 's/n_layer: 2/n_layer: 6/' "$1.yaml"
}
planned() { spinctl plan "$1.yaml" -o json | jq -c "$2"; }
choice() { planned "$1" '[.global_batch_size, .per_device_train_batch_size, .gradient_accumulation_steps, .gradient_checkpointing]'; }
limit_memory() { sed -i "s/resources: {.*}/resources: {cpus: 0.25, memory: $2}/" "$1.yaml"; }

# needs ROWS CHECKPOINTING: the estimate for a rank that takes so many of its 32 rows at once.
needs() {
  fitting fixed 1 "gradient_checkpointing: $2"
  sed -i "s/auto, gradient_accumulation_steps: 4/$1, gradient_accumulation_steps: $((32 / $1))/" fixed.yaml
  planned fixed .memory_per_rank_bytes
}

test_the_fastest_that_fits_is_chosen() {
  fitting job 1 ''
  same "$(choice job)" '[32,32,1,false]'
  limit_memory job "$(needs 8 false)"
  same "$(choice job)" '[32,8,4,false]'
  has "$(spinctl plan job.yaml)" 'Auto       8 rows at once × 4 accumulated, without gradient checkpointing, to fit in'
  # Many passes of one short row cost more than computing each block again.
  limit_memory job "$(needs 1 false)"
  same "$(planned job '.gradient_checkpointing and .per_device_train_batch_size > 2')" true

  fitting job 1 'gradient_checkpointing: false'
  limit_memory job "$(needs 1 false)"
  same "$(choice job)" '[32,1,32,false]'
  fitting job 1 'gradient_checkpointing: true'
  same "$(choice job)" '[32,32,1,true]'

  fitting job 1 'do_train: false, per_device_eval_batch_size: 4000'
  sed -i 's/train: train.txt, //' job.yaml
  limit_memory job 150M
  same "$(planned job '.memory_per_rank_bytes <= 150e6 and .auto_batch.micro_batch_size < 4000')" true
}

test_the_global_batch() {
  fitting job '{min: 1, max: 3}' ''
  same "$(choice job)" '[96,32,1,false]'
  echo '    deepspeed: {train_batch_size: 50, train_micro_batch_size_per_gpu: auto}' >>job.yaml
  exits 2 'drop gradient_accumulation_steps' spinctl plan job.yaml
  sed -i 's/gradient_accumulation_steps: 4, //' job.yaml
  same "$(choice job)" '[50,17,1,false]'
  sed -i 's/per_gpu: auto/per_gpu: 2/' job.yaml
  exits 2 'disagrees with args.per_device_train_batch_size' spinctl plan job.yaml
  fitting job 1 'auto_find_batch_size: true'
  exits 2 '"per_device_train_batch_size: auto" finds' spinctl plan job.yaml
}

test_what_would_fit_is_named() {
  MODEL='n_embd: 256' fitting base 1 ''
  sed -i 's/max_steps: 4/max_steps: 1/; s/, validation: valid.txt//; s/accumulation_steps: 4/accumulation_steps: 1/' base.yaml
  spin-agent train base.yaml
  fitting job 2 ''
  sed -i 's|model: {.*|model: {from: runs/base}|' job.yaml
  limit_memory job 200M
  exits 2 'It would fit with ZeRO stage 1, or with train.lora' spinctl apply job.yaml
  sed -i 's/ranks: 2/ranks: 1/' job.yaml
  exits 2 'It would fit with optim: adamw_8bit, or' spinctl plan job.yaml
  limit_memory job 150M
  exits 2 'It would fit with train.lora + load_in_4bit' spinctl plan job.yaml
  limit_memory job 100M
  exits 2 'or a smaller model' spinctl plan job.yaml
}

test_the_job_keeps_its_choice() {
  local chosen
  this_machine "cpus: 2, memory: $(($(needs 8 false) * 10 / 3 + 100))"
  fitting job 3 'lr_scheduler_type: constant'
  chosen=$(choice job)
  same "$chosen" '[96,8,4,false]'
  run_job job

  this_machine 'cpus: 2, memory: 2G'
  exits 0 'job: unchanged' spinctl apply job.yaml
  spinctl get job -o yaml | exits 0 'job: unchanged' spinctl apply -
  sed -i 's/max_steps: 4/max_steps: 6/' job.yaml
  run_job job
  spinctl delete job
  same "$(choice job)" "$chosen"
  sed -i 's/max_steps: 6/max_steps: 8/' job.yaml
  run_job job

  # The record has the numbers, and repeats the run where more would fit.
  mkdir again
  sed 's/name: job/name: again/' runs/job/run.yaml >again/run.yaml
  has "$(<again/run.yaml)" 'per_device_train_batch_size: 8'
  spinctl apply again/run.yaml --wait
  cmp runs/job/model.safetensors again/runs/again/model.safetensors

  sed 's/n_layer: 6/n_layer: 1/' job.yaml >smaller.yaml
  same "$(choice smaller)" '[96,32,1,false]'

  # The same global batch is the same experiment, and it stays when the ranks change.
  exits 0 '32 rows at once' spinctl apply job.yaml --fresh --dry-run
  sed -i 's/ranks: 3/ranks: 2/' job.yaml
  same "$(choice job)" '[96,48,1,false]'
  sed -i 's/size: auto/size: 8/' job.yaml
  exits 0 'it goes on' spinctl apply job.yaml --dry-run
  sed -i 's/size: 8/size: 4/' job.yaml
  exits 2 'another experiment' spinctl apply job.yaml --dry-run
}

test_only_the_nodes_that_it_may_use_count() {
  use_fake_gpus
  fitting job 1 '' 'node_selector: {pool: none}'
  exits 2 'no node that can run the job is known' spinctl plan job.yaml
  fitting job 1 ''
  on_gpus job
  gpu_node 0
  exits 2 'apply the Nodes first' spinctl apply here.yaml job.yaml
  spinctl apply here.yaml
  same "$(planned job .auto_batch.limit.gpu_memory_per_rank_bytes)" "$(node_status here '.gpu_memory_bytes[0] * 0.9 | floor')"
  sed -i "s/gpus: 1/gpus: 1, gpu_memory: $(($(planned job .gpu_memory_per_rank_bytes) - 1))/" job.yaml
  same "$(planned job '.per_device_train_batch_size < 32 or .gradient_checkpointing')" true
}

# One of the four is out of reach, and one is larger than the others.
test_all_gpus_count_that_can_take_one_row() {
  use_fake_gpus
  this_machine 'memory: 1Ti, cpus: 4'
  MODEL='n_embd: 256, n_inner: 800000' training wide all 'per_device_train_batch_size: auto, gradient_accumulation_steps: 16'
  on_gpus wide
  local smallest
  smallest=$(node_status here '.gpu_memory_bytes | map(select(. > 0)) | min')
  same "$(planned wide "[.global_batch_size / 128, .gpu_memory_per_rank_bytes <= $smallest]")" '[3,true]'
  sed -i 's/ranks: all/ranks: 1/' wide.yaml
  same "$(planned wide ".gpu_memory_per_rank_bytes > $smallest")" true
}

test_data_of_an_earlier_job() {
  fitting job 1 '' 'after: rows'
  limit_memory job "$(needs 8 false)"
  sed -i 's|train: train.txt|train: runs/rows/train.txt|' job.yaml
  shell_job rows "cp $PWD/train.txt \$SPIN_OUTPUT_DIR"
  spinctl apply rows.yaml job.yaml
  succeeds job
  holds job '.auto_batch.micro_batch_size == 8'
  exits 0 'job: unchanged' spinctl apply rows.yaml job.yaml
}

test_without_a_controller() {
  fitting job 1 ''
  limit_memory job "$(needs 8 false)"
  sed -i 's/ranks: 1/ranks: 3/' job.yaml
  launch torchrun 3 job
  ends_with 0 0 0
  has "$(<job.log)" '8 rows at once × 4 accumulated'
  lacks "$(<job.log)" 'for a controller'
  fitting fixed 3 ''
  sed -i 's/size: auto/size: 8/' fixed.yaml
  launch torchrun 3 fixed
  ends_with 0 0 0
  same_weights job fixed

  # A run that had a fixed size keeps its global batch too, and the choice is made for that.
  fitting fixed 1 ''
  same "$(choice fixed)" '[96,96,1,false]'
}
