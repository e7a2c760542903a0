# shellcheck shell=bash
# Random faults against a three-rank job on real SSH hosts. CHAOS_FAULTS and CHAOS_SEED choose how many and which.

throw() {
  local fault=$1 rank=$((RANDOM % 3)) pid k
  read -r pid k < <(status job ".ranks[$rank] | \"\(.pid) \(.node | ltrimstr(\"node\"))\"")
  echo "at step $(status job .step): $fault, rank $rank on node$k"
  case $fault in
    kill_rank) kill -KILL "$pid" ;;
    stop_rank) kill -STOP "$pid" ;;
    kill_agent) kill -KILL "$(parent "$(parent "$pid")")" ;;
    kill_controller) kill -KILL "$(controller_pid)" ;;
    cut)
      cluster cut "$k"
      sleep $((1 + RANDOM % 4))
      cluster mend "$k"
      ;;
    wipe)
      cluster wipe "$k"
      sleep $((RANDOM % 4))
      cluster boot "$k"
      ;;
  esac
  # Now and then the controller dies while it deals with the fault.
  if ((RANDOM % 4 == 0)); then
    sleep "0.0$((RANDOM % 10))"
    controller_pid | xargs -r kill -KILL
  fi
}

test_faults_leave_no_trace() {
  local faults=(kill_rank stop_rank kill_agent kill_controller cut wipe) count=${CHAOS_FAULTS:-6} k step=0
  # The rate does not depend on max_steps, so the job can be told where to end once the faults are over.
  local args='lr_scheduler_type: constant, save_steps: 25, save_total_limit: 3'
  local lines=('ranks_per_node: 1' 'restart: {hang_timeout: 4s, max_restarts: 5}')
  RANDOM=${CHAOS_SEED:-1}
  start_hosts 4 3s
  training job 3 "$args, max_steps: 1000000" "${lines[@]}"
  spinctl apply job.yaml
  for ((k = 0; k < count; k++)); do
    await job ".phase == \"Running\" and .step > ([$step, .resumed_from_step] | max) + 5 and all(.ranks[]; .pid)"
    throw "${faults[k < ${#faults[@]} ? k : RANDOM % ${#faults[@]}]}"
    sleep 0.5
    step=$(status job .step)
  done
  await_step job $((step + 10))
  spinctl suspend job
  step=$(($(status job .step) + 20))
  training job 3 "$args, max_steps: $step" "${lines[@]}"
  training undisturbed 3 "$args, max_steps: $step"
  spinctl apply job.yaml
  spinctl resume job
  succeeds job
  run_job undisturbed
  same_weights job undisturbed
  echo "$count faults, $(status job .attempt) attempts, $step steps: the weights are the undisturbed run's"
}
