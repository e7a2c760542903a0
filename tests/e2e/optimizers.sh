# shellcheck shell=bash
# `optim`, and jobs whose AdamW keeps its moments in 8 bits.

format_of() { jq .format "runs/$1/checkpoint-$2/manifest.json"; }
planned() { spinctl plan "$1.yaml" -o json | jq -rc "$2"; }

test_names_of_one_optimizer_are_one_job() {
  local name
  training job 1 'max_steps: 2, optim: paged_adamw_8bit'
  run_job job
  same "$(format_of job 2)" 3
  for name in adamw_8bit adamw_bnb_8bit; do
    training job 1 "max_steps: 2, optim: $name"
    exits 0 unchanged spinctl apply job.yaml
  done

  training plain 1 'max_steps: 2'
  run_job plain
  same "$(format_of plain 2)" 2
  for name in adamw_torch adamw_torch_fused paged_adamw_32bit; do
    training plain 1 "max_steps: 2, optim: $name"
    exits 0 unchanged spinctl apply plain.yaml
  done
}

test_changing_it_needs_consent_and_converts_the_moments() {
  training job 2 'max_steps: 2'
  run_job job
  training job 2 'max_steps: 4, optim: adamw_8bit'
  exits 2 'args.optim' spinctl apply job.yaml
  run_job job --continue
  same "$(status job .resumed_from_step) $(format_of job 2) $(format_of job 4)" '2 2 3'
}

test_the_best_model_comes_from_a_checkpoint_in_8_bits() {
  local size
  training job 3 'max_steps: 6, eval_steps: 2, optim: adamw_8bit, load_best_model_at_end: true, greater_is_better: true'
  echo '    deepspeed: {zero_optimization: {stage: 2}}' >>job.yaml
  size=$(planned job .checkpoint_bytes)
  run_job job
  same "$(checkpoint_steps job)" '[2,6]'
  spinctl export runs/job/checkpoint-2 best
  cmp {best,runs/job}/model.safetensors

  # Only the parts' headers are left out of the estimate. Moments in fp32 would take 97,792 bytes more.
  size=$(($(cat runs/job/checkpoint-2/{part-*,config.json,tokenizer*} | wc -c) - size))
  ((size > 0 && size < 40000)) || die "the checkpoint is $size bytes larger than planned"
}

test_a_checkpoint_in_8_bits_can_be_tried_and_started_from() {
  local answer=(--prompt a --max-new-tokens 3 --threads 1 -o json)
  training job 2 'max_steps: 2, optim: adamw_8bit'
  run_job job
  same "$(spinctl generate runs/job/checkpoint-2 "${answer[@]}")" "$(spinctl generate runs/job "${answer[@]}")"
  training next 1 'max_steps: 3, per_device_train_batch_size: 8, resume_from_checkpoint: runs/job/checkpoint-2'
  run_job next
  same "$(status next .resumed_from_step)" 2
}

test_plan_offers_it_and_counts_what_it_saves() {
  local offered
  MODEL='n_embd: 1024' training job 1 'per_device_train_batch_size: 1, gradient_checkpointing: true'
  offered=$(planned job '.lighter[-1] | "\(.change) \(.memory_per_rank_bytes)"')
  MODEL='n_embd: 1024' training job 1 'per_device_train_batch_size: 1, gradient_checkpointing: true, optim: adamw_8bit'
  same "$offered" "optim: adamw_8bit $(planned job .memory_per_rank_bytes)"
}

test_a_deepspeed_optimizer_has_no_8_bits() {
  MODEL='n_embd: 1024' training job 1 'optim: paged_adamw_32bit'
  echo '    deepspeed: {optimizer: {type: AdamW, params: {lr: auto}}}' >>job.yaml
  lacks "$(spinctl plan job.yaml)" adamw_8bit
  sed -i s/32bit/8bit/ job.yaml
  exits 2 "optimizer.type: DeepSpeed's optimizer has fp32 moments, but args.optim is paged_adamw_8bit" spinctl apply job.yaml
}
