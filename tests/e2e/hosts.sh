# shellcheck shell=bash
# shellcheck disable=SC2016 # the scripts are for the ranks' shells
# Hosts in network namespaces: an ordinary user, no shared files, host names that resolve to loopback.

undisturbed() {
  training undisturbed "$1" "${2:-}"
  run_job undisturbed
}

node_number() { status "$1" ".ranks[$2].node | ltrimstr(\"node\")"; }
has_no_gangs() {
  local left
  compgen -G "$(host_disk "$1")/.cache/spin/*/gangs" >/dev/null || die "node$1 has no folder of gangs"
  left=$(find "$(host_disk "$1")" -path '*/gangs/*' -o -path '*/passing/*' 2>/dev/null) && [[ -z $left ]]
}

test_trains_with_nothing_shared() {
  undisturbed 3
  start_hosts 2
  spinctl node add here local
  # A decoy, like Docker's bridge, that reaches no peer.
  ip -n spintest1 link add docker0 type bridge
  ip -n spintest1 addr add 172.17.0.1/16 dev docker0
  ip -n spintest1 link set docker0 up
  training job 3 'save_steps: 60, save_total_limit: 2' 'ranks_per_node: 1'
  spinctl apply job.yaml
  await_step job 20
  local pid
  pid=$(status job '.ranks[] | select(.node == "node1").pid')
  kill -STOP "$pid"
  same "$(ps -o user= -p "$pid")" spintest
  same "$(grep '\.so' "/proc/$pid/maps" | sed '/\/spin-agents\//d')" ''
  same "$(ip netns exec spintest1 ss -Hltn | awk '{ sub(/:[0-9]*$/, "", $4); print $4 }' | sort -u)" 198.18.77.11
  kill -CONT "$pid"
  spinctl suspend job
  spinctl resume job
  succeeds job
  same_run job undisturbed
  same "$(checkpoint_steps job)" '[180,240]'
  eventually has_no_gangs 1
  eventually has_no_gangs 2
}

test_rank_0_and_its_disk_vanish() {
  undisturbed 2
  start_hosts 3 3s
  training job 2 '' 'ranks_per_node: 1' 'restart: {max_restarts: 0}'
  spinctl apply job.yaml
  await_step job 20
  local k
  k=$(node_number job 0)
  cluster wipe "$k"
  succeeds job
  holds job '.attempt == 2 and .resumed_from_step >= 19'
  same "$(node_status "node$k" .state)" Unreachable
  same_weights job undisturbed
  cluster boot "$k"
  eventually node_is "node$k" Ready
}

test_old_ranks_commit_nothing_when_their_link_returns() {
  start_hosts 2 3s
  training job 1 'max_steps: 1000000, save_steps: 50, save_total_limit: 3'
  spinctl apply job.yaml
  await_step job 20
  local k pid
  k=$(node_number job 0)
  pid=$(status job '.ranks[0].pid')
  cluster cut "$k"
  await job '.attempt == 2 and .phase == "Running"'
  spinctl suspend job
  local latest
  latest=$(status job .latest_checkpoint.step)
  kill -0 "$pid"
  cluster mend "$k"
  eventually is_gone "$pid"
  eventually has_no_gangs "$k"
  # Older saves may still be on their way after `suspend`.
  await job '.behind.saves // 0 | . == 0'
  same "$(checkpoint_steps job | jq last)" "$latest"
  same "$(jq "select(.step > $(status job .resumed_from_step) and (.job.attempt | endswith(\"-1\"))).step" runs/job/checkpoint-*/manifest.json)" ''
  lacks "$(spinctl events job)" 'is lost'
}

test_a_short_cut_costs_nothing() {
  undisturbed 2
  start_hosts 2
  training job 2 '' 'ranks_per_node: 1'
  spinctl apply job.yaml
  await_step job 20
  cluster cut 1
  sleep 1
  cluster mend 1
  succeeds job
  same "$(status job .attempt)" 1
  same_run job undisturbed
}

test_saves_made_without_a_controller_count_after_a_reboot() {
  start_hosts 1
  training job 1 'max_steps: 1000000, save_steps: 100'
  spinctl apply job.yaml
  await_step job 1
  spinctl shutdown
  local saved
  saved=$(search find runs/job -name 'checkpoint-*' | wc -l)
  eventually has_journalled 1 $((saved + 2))
  cluster crash 1
  cluster boot 1
  await job '.attempt == 2 and .phase == "Running"'
  holds job ".resumed_from_step >= $((saved + 2)) * 100"
  lacks "$(events job)" Restarting
}

has_journalled() { [[ $(cat "$(host_disk "$1")"/.cache/spin/*/gangs/*/journal | grep -c '"saved"') -ge $2 ]]; }

test_a_slow_link_only_delays_commits() {
  start_hosts 1 3s
  cluster slow 1 3mbit
  MODEL='n_embd: 96' training job 1 'max_steps: 30, save_steps: 5, save_total_limit: 1' 'restart: {grace_period: 1s}'
  run_job job
  same "$(status job .attempt) $(checkpoint_steps job)" '1 [30]'
}

test_an_elastic_gang_shrinks_and_grows() {
  start_hosts 3 3s
  training job '{min: 2, max: 3}' 'max_steps: 1000000' 'ranks_per_node: 1' 'restart: {max_restarts: 0}'
  spinctl apply job.yaml
  await_step job 10
  cluster crash 2
  await job '.phase == "Running" and .world_size == 2 and .step > .resumed_from_step'
  cluster boot 2
  await job '.phase == "Running" and .world_size == 3 and .step > .resumed_from_step'
  spinctl node drain node1
  await job '.phase == "Running" and (.ranks | map(.node)) == ["node2", "node3"] and .step > .resumed_from_step'
  same "$(status job '[.global_batch_size, .attempt]') $(node_status node1 .state)" '[12,4] Draining'
}

test_a_commands_output_comes_home_and_goes_back() {
  start_hosts 2
  echo input >given
  shell_job job 'cd $SPIN_OUTPUT_DIR; mkdir -p deep; echo $RANK >clash; : >empty; echo $SPIN_ATTEMPT >>deep/rank$RANK
    cat $OLDPWD/given; ls deep | xargs; echo "[$LD_LIBRARY_PATH]"; [ $SPIN_ATTEMPT = 2 ] || sleep 600' 'ranks: 2' 'ranks_per_node: 1' 'files: [given]'
  spinctl apply job.yaml
  eventually has_log job '[0] []'
  eventually has_log job '[1] []'
  spinctl suspend job
  spinctl resume job
  succeeds job
  same "$(spinctl logs job --rank 1 2>/dev/null | xargs)" 'input rank1 [] input rank0 rank1 []'
  same "$(cd runs/job && find . -mindepth 1 -name superseded -prune -o -print | sort | xargs) $(cat runs/job/{clash,deep/*} | xargs)" './clash ./deep ./deep/rank0 ./deep/rank1 ./empty 0 1 2 1 2'
}

test_links_and_deletions_travel_and_the_lowest_rank_wins() {
  start_hosts 1
  spinctl node add here local
  local round
  for round in 1 2 3; do
    shell_job job 'cd $SPIN_OUTPUT_DIR; echo $RANK >clash; [ $RANK = 1 ] || exit 0
      cat latest/round; rm -rf ck*; mkdir ck$ROUND; echo $ROUND >ck$ROUND/round; ln -sfn ck$ROUND latest' \
      'ranks: 2' 'ranks_per_node: 1' "env: {ROUND: $round}"
    run_job job
  done
  same "$(status job '.ranks | map(.node)')" '["here","node1"]'
  same "$(cd runs/job && echo *) $(readlink runs/job/latest) $(cat runs/job/clash)" 'ck3 clash latest superseded ck3 0'
  same "$(spinctl logs job --rank 1 2>/dev/null | tail -n 2 | xargs)" '1 2'
}

test_each_rank_gets_the_interface_that_reaches_its_peers() {
  start_hosts 2
  ip -n spintest2 link add docker0 type bridge
  ip -n spintest2 addr add 172.17.0.1/16 dev docker0
  ip -n spintest2 link set docker0 up
  shell_job job 'echo $GROUP_RANK/$GROUP_WORLD_SIZE $MASTER_ADDR $GLOO_SOCKET_IFNAME $PWD' 'ranks: 2' 'ranks_per_node: 1' 'workdir: ~/.cache'
  run_job job
  same "$(spinctl logs job | xargs)" '[0] 0/2 198.18.77.11 eth1 /home/spintest/.cache [1] 1/2 198.18.77.11 eth2 /home/spintest/.cache'
}

test_output_that_does_not_fit_at_home_stays_on_its_node() {
  start_hosts 1
  mkdir disk
  mount -t tmpfs -o size=200k full disk
  shell_job job 'seq 100000 >$SPIN_OUTPUT_DIR/large; exit 1' 'output_dir: disk/job'
  exits 1 'did not come home, and stays there until it can be put in superseded/' spinctl apply job.yaml --wait
  has "$(status job .reason)" 'No space left on device'
  seq 100000 | cmp - "$(host_disk 1)"/.cache/spin/*/gangs/1-1/output/large
}

# bytes_on_link tx|rx: to node1, or from it.
bytes_on_link() { cat "/sys/class/net/spintest1/statistics/$1_bytes"; }
link_has_carried() { (($(bytes_on_link "$1") > $2)); }

# LINK_MB=250 LINK_RATE=100mbit is the full size.
test_jobs_share_the_link_to_a_node_and_cancelling_ends_a_transfer() {
  local bytes=$((${LINK_MB:-40} * 1000000)) start
  start_hosts 1
  cluster slow 1 "${LINK_RATE:-16mbit}"
  head -c $bytes /dev/urandom >large
  head -c $((bytes / 20)) /dev/urandom >medium
  echo small >small
  shell_job large true 'files: [large]'
  shell_job medium true 'files: [medium]'
  shell_job small 'cat small' 'files: [small]'
  start=$(bytes_on_link tx)
  spinctl apply large.yaml
  eventually link_has_carried tx $((start + bytes / 100))
  run_job small
  if link_has_carried tx $((start + bytes / 2)); then die "the small job waited for the large one"; fi
  spinctl cancel large
  start=$(bytes_on_link tx)
  run_job medium
  if link_has_carried tx $((start + bytes * 3 / 40)); then die "the cancelled job's input is still being sent"; fi
}

all_run() { [[ $(spinctl status -o json | jq 'all(.phase == "Running")') == true ]]; }

# LINK_JOBS=300 is the full size.
test_a_flood_of_logs_starves_neither_heartbeats_nor_another_job() {
  local jobs=${LINK_JOBS:-20} start bytes port
  boot_hosts 1
  sed -i 's/^spec:/spec:\n  timeout: 6s\n  resources: {cpus: 100}/' nodes.yaml
  spinctl apply nodes.yaml
  cluster slow 1 8mbit
  port=$(ss -Htn dst 198.18.77.11 | awk '{ print $4 }')
  shell_job flood "head -c $((80000000 / jobs)) /dev/zero; exec sleep 600" "sweep: {env.N: [$(seq -s, "$jobs")]}"
  shell_job small 'echo small | tee $SPIN_OUTPUT_DIR/result'
  start=$(bytes_on_link rx)
  spinctl apply flood.yaml
  eventually all_run
  eventually link_has_carried rx $((start + 2000000))
  start=$(bytes_on_link rx)
  run_job small
  bytes=$(($(bytes_on_link rx) - start))
  cluster slow 1 10gbit
  echo "the small job ran while $bytes bytes came"
  ((bytes < 8000000)) || die "it waited for the logs"
  same "$(spinctl logs small) $(<runs/small/result) $(ss -Htn dst 198.18.77.11 | awk '{ print $4 }')" "small small $port"
  spinctl cancel flood >/dev/null
}
