# shellcheck shell=bash
# Runs with no controller, whose output is in NAME.log.

unset RANK SLURM_STEP_NUM_TASKS

as_torchrun() { RANK=$1 WORLD_SIZE=$2 LOCAL_WORLD_SIZE=$2 MASTER_ADDR=localhost MASTER_PORT=${PORT:-29500} exec "${@:3}"; }
as_srun() { SLURM_PROCID=$1 SLURM_STEP_NUM_TASKS=$2 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0 exec "${@:3}"; }

# start_rank LAUNCHER RANK RANKS NAME OPTION...: sets ${pids[RANK]}. All that it prints goes to NAME.log.
start_rank() {
  "as_$1" "$2" "$3" spin-agent train "$4.yaml" "${@:5}" >>"$4.log" 2>&1 &
  pids[$2]=$!
  helpers+=($!)
}

# launch LAUNCHER RANKS NAME OPTION...
launch() {
  local rank
  pids=()
  : >"$3.log"
  for rank in $(seq 0 $(($2 - 1))); do start_rank "$1" "$rank" "${@:2}"; done
}

# ends_with CODE...: for each rank
ends_with() {
  local pid code codes=()
  for pid in "${pids[@]}"; do
    wait "$pid" && code=0 || code=$?
    codes+=("$code")
  done 2>/dev/null
  [[ ${codes[*]} == "$*" ]] || die "expected exit codes $*, got ${codes[*]}: $(tail -n 5 ./*.log)"
}

# steady NAME RANKS [ARGS [LINE...]]: at a constant rate, so it can be interrupted at leisure and given an end afterwards.
steady() {
  MODEL='n_embd: 8' training "$1" "$2" \
    "max_steps: 1000000, per_device_train_batch_size: 1, logging_steps: 1, lr_scheduler_type: constant, ${3:-}" "${@:4}"
}
end_at() { sed -i "s/}, max_steps: [0-9]*/}, max_steps: $2/" "$1.yaml"; }

has_stepped() { grep -qs "^step $2/" "$1.log"; }
latest_step() { find "runs/$1" -maxdepth 1 -name 'checkpoint-*' | sed 's/.*-//' | sort -n | tail -n 1; }

# A run that resumes at an epoch's last step writes that epoch's record again, and readers take the later one.
records() {
  jq -c 'del(.time, .tokens_per_second, .eval_runtime, .train_runtime)' "runs/$1/metrics.jsonl" |
    awk '!(/train_loss/ && $0 == last); { last = $0 }'
}

# matches_the_controller NAME RANKS STEPS
matches_the_controller() {
  steady undisturbed "$2"
  end_at undisturbed "$3"
  run_job undisturbed
  same_weights "$1" undisturbed
  has "$(records "$1")" '"loss"'
  same "$(records "$1")" "$(records undisturbed)"
}
