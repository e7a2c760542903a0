# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# `spin-agent train`: the engine with no controller, given the variables that torchrun and srun would give it.

# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

has_notice() { compgen -G "runs/$1/.spin-meeting-*" >/dev/null; }

test_signals_and_lost_ranks_leave_no_trace() {
  steady job 3
  launch srun 3 job
  eventually has_stepped job 5
  kill -TERM "${pids[2]}"
  ends_with 75 75 75
  local step
  step=$(latest_step job)
  has_stepped job "$step"
  lacks "$(cat job.log)" "step $((step + 1))/"

  launch torchrun 3 job
  eventually has_stepped job $((step + 5))
  kill -KILL "${pids[1]}"
  ends_with 1 137 1
  has "$(cat job.log)" 'rank 1 is gone'
  (($(latest_step job) >= step + 5))
  step=$(latest_step job)

  launch torchrun 3 job
  eventually has_stepped job $((step + 5))
  kill -KILL "${pids[0]}"
  ends_with 137 1 1

  step=$(($(latest_step job) + 10))
  end_at job "$step"
  launch srun 3 job
  ends_with 0 0 0
  same "$(ls -A runs/job/.spin)" lock
  matches_the_controller job 3 "$step"
}

test_takes_turns_with_a_controller() {
  steady job 2
  spinctl apply job.yaml
  await_step job 5
  launch srun 2 job
  ends_with 2 2
  has "$(cat job.log)" 'is in use by another job or controller'
  spinctl delete job
  eventually flock -n runs/job/.spin/lock true

  launch srun 2 job
  eventually grep -q '^step' job.log
  kill -TERM "${pids[@]}"
  ends_with 75 75

  local step=$(($(latest_step job) + 5))
  end_at job "$step"
  run_job job
  holds job ".resumed_from_step == $step - 5"
  matches_the_controller job 2 "$step"
}

test_shards_resume_from_the_last_whole_save() {
  steady job 2
  echo '    deepspeed: {zero_optimization: {stage: 3}}' >>job.yaml
  launch srun 2 job
  eventually has_stepped job 3
  kill -TERM "${pids[0]}"
  ends_with 75 75
  launch srun 2 job
  eventually grep -q '^step' job.log
  kill -KILL "${pids[1]}"
  ends_with 1 137

  local step=$(($(latest_step job) + 5))
  has "$(cat job.log)" "goes on from step $((step - 5))"
  end_at job "$step"
  launch srun 2 job
  ends_with 0 0
  sed 's/name: job/name: undisturbed/' job.yaml >undisturbed.yaml
  launch srun 2 undisturbed
  ends_with 0 0
  same_weights job undisturbed
  same "$(records job)" "$(records undisturbed)"
}

test_any_rank_count_keeps_the_global_batch() {
  steady job 2 'save_steps: 4, save_total_limit: 2'
  end_at job 10
  # A batch script has Slurm's variables for its whole allocation, and is one process.
  SLURM_PROCID=0 SLURM_NTASKS=4 exits 0 '1 rank of 1 thread, 10 steps of 2 rows' spin-agent train job.yaml
  end_at job 20
  start_rank torchrun 0 3 job
  # Only rank 0 prepares data.
  SPIN_HOME=/dev/null start_rank torchrun 1 3 job
  SPIN_HOME=/dev/null start_rank torchrun 2 3 job
  ends_with 0 0 0
  has "$(cat job.log)" '3 ranks of 1 thread, 20 steps of 2 rows; it goes on from'
  has "$(cat job.log)" 'spec.ranks only sets the global batch'
  same "$(cd runs/job && echo checkpoint-* model*)" 'checkpoint-16 checkpoint-20 model.safetensors'
  spinctl export runs/job/checkpoint-20 exported
  cmp exported/model.safetensors runs/job/model.safetensors
}

test_threads_follow_the_allocation() {
  (($(nproc) >= 2)) || skip "needs two cores"
  CPUS=all steady job 1
  end_at job 1
  export SLURM_NODEID=2 SLURM_CPUS_ON_NODE=4
  SLURM_STEP_TASKS_PER_NODE='4(x2),2' exits 0 'of 2 threads' as_srun 0 1 spin-agent train job.yaml
  SLURM_STEP_TASKS_PER_NODE='4(x3),2' exits 0 'of 1 thread' as_srun 0 1 spin-agent train job.yaml
  SLURM_CPUS_PER_TASK=1 exits 0 'of 1 thread' as_srun 0 1 spin-agent train job.yaml
}

test_edits_are_judged_as_apply_judges_them() {
  steady job 1 'save_steps: 2'
  end_at job 4
  spin-agent train job.yaml
  end_at job 6
  sed -i 's/1e-3/2e-3/' job.yaml
  exits 2 'differs in args.learning_rate; --continue' spin-agent train job.yaml
  exits 0 'goes on from' spin-agent train job.yaml --continue
  TORCHELASTIC_RESTART_COUNT=1 exits 0 'goes on from' spin-agent train job.yaml --fresh
  launch srun 2 job --fresh
  ends_with 0 0
  test -e runs/job.1/checkpoint-6

  # Going back holds until the first commit, even if what it went back to is then deleted.
  sed -i 's|save_steps: 2|save_steps: 2, save_total_limit: 1, resume_from_checkpoint: runs/job/checkpoint-2|' job.yaml
  exits 0 "goes on from $PWD/runs/job/checkpoint-2" spin-agent train job.yaml
  end_at job 8
  exits 0 "goes on from $PWD/runs/job/checkpoint-6" spin-agent train job.yaml

  mkdir -p runs/foreign/checkpoint-5
  steady foreign 2 ''
  launch srun 2 foreign
  ends_with 2 2
  has "$(cat foreign.log)" 'checkpoints that Spin did not write'
}

test_other_launches_do_not_mix_in() {
  steady job 2 ''
  end_at job 4
  start_rank torchrun 0 2 job
  eventually has_notice job
  PORT=29501 exits 3 'rank 0 left no notice' as_torchrun 1 2 spin-agent train job.yaml --timeout 200ms
  kill -KILL "${pids[0]}"
  ends_with 137
  exits 3 'rank 0 did not answer' as_torchrun 1 2 spin-agent train job.yaml --timeout 1s
  start_rank torchrun 1 2 job
  start_rank torchrun 0 2 job
  ends_with 0 0
  if has_notice job; then die 'a notice is left'; fi
  exits 3 'only 1 of 2 ranks came' as_srun 0 2 spin-agent train job.yaml --timeout 100ms
}

test_a_frozen_rank_fails_the_others() {
  steady job 2 '' 'restart: {hang_timeout: 6s}'
  launch srun 2 job
  eventually has_stepped job 3
  kill -STOP "${pids[1]}"
  eventually is_gone "${pids[0]}"
  kill -CONT "${pids[1]}"
  ends_with 1 1
  has "$(cat job.log)" 'rank 1 made no progress for 6s; it does not answer'
  (($(latest_step job) >= 3))
}

test_time_limit_and_sweep() {
  steady job 1 '' 'time_limit: 1s' 'sweep: {train.args.seed: [1, 2]}'
  exits 2 'name one of its SyncSets after the file: job-1, job-2' spin-agent train job.yaml
  exits 75 'job-2: stopped; running it again goes on from step' spin-agent train job.yaml job-2
  same "$(ls runs/job)" job-2
  (($(latest_step job/job-2) > 0))
}

test_says_what_it_cannot_honour() {
  steady job 1 '' 'node_selector: {rack: a}' 'restart: {max_restarts: 9}' 'env: {OMP_DISPLAY_ENV: "true"}'
  end_at job 2
  spin-agent train job.yaml >job.log 2>&1
  same "$(grep -o 'spec\.[a-z_.]* is for a controller' job.log | cut -d' ' -f1 | xargs)" \
    'spec.node_selector spec.restart.max_restarts'
  has "$(cat job.log)" 'OPENMP DISPLAY ENVIRONMENT'

  shell_job command true
  exits 2 'spec.command is for a controller' spin-agent train command.yaml
  steady later 1 '' 'after: [job]'
  exits 2 'spec.after is for a controller' spin-agent train later.yaml
  exits 2 missing.yaml spin-agent train missing.yaml
  exits 2 usage spin-agent train
  exits 2 'RANK is "2", not a number from 0 to 1' as_torchrun 2 2 spin-agent train job.yaml
  RANK=0 exits 2 'has not set WORLD_SIZE' spin-agent train job.yaml

  steady diverging 2 'learning_rate: 1e30, max_grad_norm: 0'
  launch srun 2 diverging
  ends_with 2 2
  has "$(cat diverging.log)" 'training diverged'
}
