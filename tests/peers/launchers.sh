# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# `spin-agent train` under real launchers, on node1 of two with two slots each. Each run must end as under a controller.

# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

torchrun=(python3 -m torch.distributed.run --no-python)

queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
is_pending() { [[ $(squeue --noheader --jobs "$1" --format %T) == PENDING ]]; }
starts() { grep -c '^job: [0-9]* ranks' job.log; }
has_started() { [[ $(starts) -ge $1 ]]; }
steps_again() { tail -n 1 job.log | grep -q '^step'; }

# These tests have a process namespace of their own, so all the ranks that they see are theirs.
rank_pid() {
  local pid
  for pid in $(pgrep -x spin-train); do
    if grep -qzx "$1" "/proc/$pid/environ"; then echo "$pid"; fi
  done
}

# Every step is logged once: none was lost and run again.
lost_no_step() { same "$(grep -o '^step [0-9]*/' job.log | tr -dc '0-9\n' | xargs)" "$(seq -s ' ' "$1")"; }

test_slurm_requeues_and_cancels() {
  local id step
  steady job 3
  ln -s job.log rank0.log
  # shellcheck disable=SC2016
  id=$(sbatch --parsable -N2 -n3 --requeue --wrap '
    srun --output=rank%t.log --open-mode=append spin-agent train job.yaml --fresh
    [ $? -ne 75 ] || scontrol requeue "$SLURM_JOB_ID"')
  eventually has_stepped job 20
  scancel --signal=TERM "$id"
  eventually is_pending "$id"
  # Slurm starts no job again while its old credential is valid.
  sleep 2
  scontrol update JobId="$id" StartTime=now
  eventually has_started 2
  eventually steps_again
  scancel "$id"
  eventually queue_is_empty
  step=$(($(latest_step job) + 10))
  end_at job "$step"
  srun -N2 -n3 spin-agent train job.yaml >>job.log
  lost_no_step "$step"
  matches_the_controller job 3 "$step"
}

test_slurm_loses_a_rank_and_resumes_on_fewer() {
  steady job 4
  srun -N2 -n4 spin-agent train job.yaml >job.log 2>&1 &
  eventually has_stepped job 20
  kill -KILL "$(rank_pid SLURM_PROCID=3)"
  if wait $!; then die 'srun succeeded'; fi
  has "$(cat job.log)" 'rank 3 is gone'

  local step=$(($(latest_step job) + 10))
  end_at job $((step - 5))
  GLOO_SOCKET_IFNAME=cluster srun -N2 -n2 spin-agent train job.yaml >>job.log
  end_at job "$step"
  sbatch --wait -n2 --open-mode=append -o job.log --wrap 'spin-agent train job.yaml'
  has "$(cat job.log)" "1 rank of 1 thread, $step steps of 4 rows"
  lost_no_step "$step"
  test -s runs/job/model.safetensors
}

test_torchrun_restarts_and_stops() {
  steady job 3
  "${torchrun[@]}" --standalone --nproc-per-node 3 --max-restarts 1 spin-agent train job.yaml >job.log 2>torchrun.log &
  eventually has_stepped job 20
  kill -KILL "$(rank_pid RANK=1)"
  eventually has_started 2
  eventually steps_again
  kill -TERM $!
  wait $! || true

  local step=$(($(latest_step job) + 10))
  end_at job "$step"
  "${torchrun[@]}" --nproc-per-node 3 spin-agent train job.yaml >>job.log
  lost_no_step "$step"
  matches_the_controller job 3 "$step"
}

test_torchrun_on_two_nodes() {
  steady job 4
  end_at job 30
  # shellcheck disable=SC2016
  srun -N2 -n2 -c2 sh -c 'exec "$@" --node-rank "$SLURM_NODEID" spin-agent train job.yaml' sh \
    "${torchrun[@]}" --nnodes 2 --nproc-per-node 2 --master-addr 198.18.78.1 >job.log
  has "$(cat job.log)" '4 ranks'
  matches_the_controller job 4 30
}
