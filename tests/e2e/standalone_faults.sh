# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# `spin-agent train` when rank 0 is in trouble, or hard to reach.

# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

has_logged() { grep -qs "\"step\":$2," "runs/$1/metrics.jsonl"; }
has_checkpoint() { compgen -G "runs/$1/checkpoint-*" >/dev/null; }

# Rank 0's engine hangs in printing a step to a full pipe, while its main loop goes on.
test_another_rank_saves_when_rank_0_hangs() {
  steady job 2 'save_steps: 1000000' 'restart: {hang_timeout: 6s}'
  mkfifo pipe
  exec 5<>pipe
  as_srun 0 2 spin-agent train job.yaml >pipe 2>errors.log 5>&- &
  pids=($!)
  helpers+=($!)
  start_rank srun 1 2 job
  eventually has_logged job 3
  exits 1 'temporarily unavailable' env LC_ALL=C dd if=/dev/zero of=pipe bs=1 oflag=nonblock
  eventually has_checkpoint job
  cat <&5 >/dev/null &
  helpers+=($!)
  ends_with 1 1
  has "$(<errors.log)" 'rank 0 made no progress for 6s'

  local step=$(($(latest_step job) + 5))
  end_at job "$step"
  launch srun 2 job
  ends_with 0 0
  has "$(<job.log)" "checkpoint-$((step - 5))"
  steady undisturbed 2
  end_at undisturbed "$step"
  launch srun 2 undisturbed
  ends_with 0 0
  same_weights job undisturbed
}

test_rank_0_answers_while_output_dir_is_frozen() {
  mount_file_server runs
  steady job 2 '' 'restart: {hang_timeout: 6s}'
  launch srun 2 job
  eventually has_stepped job 3
  freeze
  # A follower gives up on a rank 0 that is silent for hang_timeout.
  sleep 8
  lacks "$(<job.log)" 'rank 0 has been silent'
  kill -TERM "${pids[1]}"
  thaw
  eventually is_gone "${pids[0]}"
  has "$(<job.log)" "running it again goes on from step $(latest_step job)"
}

# Each rank has a network namespace. MASTER_ADDR names an address of rank 0 to which rank 1 has no route.
# shellcheck disable=SC2016 # the script is for the namespace's shell
test_ranks_meet_at_the_address_that_leads_out() {
  unshare --net true || skip "this machine does not allow network namespaces"
  steady job 2
  end_at job 6
  unshare --net bash -ec '
    unshare --net sleep 600 &
    other=$!
    trap "kill $other" EXIT
    while [[ /proc/$other/ns/net -ef /proc/$$/ns/net ]]; do sleep 0.01; done
    ip link add name near type veth peer name far netns $other
    ip address add 10.8.0.1/24 dev near
    ip address add 10.9.0.1/24 dev near
    ip link set dev near up
    ip link set dev lo up
    nsenter -t $other --net sh -ec "ip address add 10.9.0.2/24 dev far; ip link set dev far up; ip link set dev lo up"
    export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=10.8.0.1 MASTER_PORT=29500
    RANK=1 nsenter -t $other --net spin-agent train job.yaml &
    RANK=0 spin-agent train job.yaml
    wait $!'
  matches_the_controller job 2 6
}
