# shellcheck shell=bash
# ZeRO under the controller, on this machine.

shard() { echo "    deepspeed: {zero_optimization: {stage: $2}}" >>"$1.yaml"; }

test_a_killed_rank_goes_back_to_the_last_checkpoint() {
  local args='lr_scheduler_type: constant, fp16: true, per_device_train_batch_size: 1' step
  MODEL='n_embd: 8' training job 3 "$args, max_steps: 1e6, save_steps: 7, gradient_checkpointing: true"
  shard job 3
  spinctl apply job.yaml
  await job '.latest_checkpoint.step >= 7'
  kill -KILL "$(status job '.ranks[1].pid')"
  await job '.attempt == 2 and .phase == "Running" and .resumed_from_step >= 7 and .step > .resumed_from_step'
  holds job '.resumed_from_step % 7 == 0'
  spinctl suspend job

  step=$(status job .latest_checkpoint.step)
  MODEL='n_embd: 8' training undisturbed 3 "$args, max_steps: $step"
  run_job undisturbed
  spinctl export "runs/job/checkpoint-$step" exported
  cmp exported/model.safetensors runs/undisturbed/model.safetensors
}
