# shellcheck shell=bash
# shellcheck disable=SC2154 # the runner sets tests and scratch
# Only a gang's own ranks can join it, or read what it sends.
# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

# Sets $strangers to the variables with which a rank is called by strangers.
build_strangers() {
  cc -shared -fPIC -o stray_caller.so "$tests/e2e/fakes/stray_caller.c"
  strangers=("LD_PRELOAD=$PWD/stray_caller.so" "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0")
}

test_an_http_get_disturbs_no_start() {
  build_strangers
  training alone 3 'max_steps: 5'
  training called 3 'max_steps: 5' 'restart: {max_restarts: 0, hang_timeout: 30s}' \
    "env: {${strangers[0]/=/: }, ${strangers[1]/=/: }}"
  run_job alone
  run_job called
  same "$(status called .attempt)" 1
  same_run alone called
  # Rank 0 listens for the others, and rank 1 for rank 2.
  for rank in 0 1; do has "$(spinctl logs called --rank $rank 2>&1)" 'a stranger has called'; done

  sed 's/called/launched/; /env:/d' called.yaml >launched.yaml
  export "${strangers[@]}"
  launch srun 3 launched
  unset LD_PRELOAD
  ends_with 0 0 0
  same "$(grep -c 'a stranger has called' launched.log)" 6
  same_weights alone launched
}

# While it is being written, its name has a suffix.
has_notice() { [[ $(compgen -G 'runs/job/.spin-meeting-*') =~ meeting-[0-9a-f]+$ ]]; }

test_a_launch_has_a_random_key_that_is_not_kept() {
  local key keys=()
  training job 2 'max_steps: 3'
  for _ in 1 2; do
    start_rank srun 0 2 job
    eventually has_notice
    same "$(stat -c %a runs/job/.spin-meeting-*)" 600
    key=$(jq -r .key runs/job/.spin-meeting-*)
    [[ $key =~ ^[0-9a-f]{64}$ ]] || die "the key is '$key'"
    keys+=("$key")
    start_rank srun 1 2 job
    ends_with 0 0
    exits 1 '' search grep -r "$key" .
    rm -r runs
  done
  [[ ${keys[0]} != "${keys[1]}" ]] || die "two launches had one key"
}

test_the_nodes_openssl_settings_do_not_matter() {
  printf '%s\n' 'config_diagnostics = 1' 'openssl_conf = init' '[init]' 'providers = providers' '[providers]' \
    'fips = fips' '[fips]' 'module = /missing/fips.so' 'activate = 1' >openssl.cnf
  training job 2 'max_steps: 3' "env: {OPENSSL_CONF: $PWD/openssl.cnf, OPENSSL_MODULES: /missing}" 'restart: {max_restarts: 0}'
  run_job job
  training wrong 2 'max_steps: 3' 'env: {SPIN_COMM_ENCRYPTION: "0"}'
  exits 1 'SPIN_COMM_ENCRYPTION is "0", not on or off' spinctl apply wrong.yaml --wait
}

# captured FILE COMMAND...: records all that the test hosts send while the command runs.
captured() {
  tcpdump -i spintest -Z root --immediate-mode -U -B 65536 -w "$1" 2>"$1.log" &
  local recorder=$!
  helpers+=("$recorder")
  eventually grep -qs 'listening on' "$1.log"
  "${@:2}"
  kill -INT "$recorder"
  wait "$recorder"
  has "$(<"$1.log")" $'\n0 packets dropped by kernel'
}

# leaks FILE: counts what the file shows of the job: some 200 short runs of its final weights, its secret and its token.
leaks() {
  python3 - "$1" runs/job/model.safetensors "$PLANTED" "$token" <<'PYTHON'
import sys
haystack, model = (open(path, "rb").read() for path in sys.argv[1:3])
weights = model[8 + int.from_bytes(model[:8], "little") :]
runs = (weights[at : at + 32] for at in range(0, len(weights) - 32, len(weights) // 800 * 4))
found = sum(run in haystack for run in runs if len(set(run)) > 16)
secrets, tokens = (haystack.count(word.encode()) for word in sys.argv[3:])
print(f"{found} runs of weights, {secrets} secrets, {tokens} tokens")
PYTHON
}

# The token is no secret on a disk, where it names folders and is in logs.
disks_are_clean() {
  find "$SPIN_HOME" "$(host_disk 1)/.." "$(host_disk 2)/.." -name spin-agents -prune -o -type f -exec cat {} + >disks &&
    [[ $(leaks disks) == '0 runs of weights, 0 secrets'* ]]
}

test_no_weights_or_secrets_show_on_the_network_or_after_delete() {
  local name token found
  command -v tcpdump >/dev/null || skip "capturing packets needs tcpdump"
  export PLANTED=planted-$RANDOM-$RANDOM-$RANDOM
  start_hosts 2
  training job 2 'max_steps: 5' 'ranks_per_node: 1' "env: {NOTE: $PLANTED}" 'secrets: [PLANTED]'
  training clear 2 'max_steps: 5' 'ranks_per_node: 1' 'env: {SPIN_COMM_ENCRYPTION: "off"}'
  for name in job clear; do
    # At this stage the ranks send each other their weights.
    echo '    deepspeed: {zero_optimization: {stage: 3}}' >>$name.yaml
    captured $name.pcap run_job $name
    same "$(status $name '[.ranks[].node] | unique | length')" 2
  done
  token=$(jq -r .job.attempt runs/job/checkpoint-5/manifest.json)
  same "$(leaks job.pcap)" '0 runs of weights, 0 secrets, 0 tokens'

  # The search finds weights where there are some.
  same_weights job clear
  has_log clear 'travel in clear'
  found=$(leaks clear.pcap)
  ((${found%% *} > 100)) || die "a capture in clear shows only $found"

  spinctl delete job clear
  eventually disks_are_clean
}
