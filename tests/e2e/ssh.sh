# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # port is set by start_sshd; scripts are for other shells
# SSH as people have it, against a real sshd on loopback.

# A Ready node that has no `ssh` process is served by libssh2.
uses_openssh() { pgrep -f "^ssh .*-F $SPIN_SSH_CONFIG" >/dev/null; }

runs_a_job() {
  shell_job hello 'echo hello from $SSH_CONNECTION'
  run_job hello
  has "$(spinctl logs hello)" 'hello from 127.0.0.1'
}

test_trains_on_two_nodes() {
  training undisturbed 2 'max_steps: 50'
  run_job undisturbed
  start_sshd
  node a ''
  node b ''
  exits 0 'only listed nodes work' spinctl apply a.yaml b.yaml
  if uses_openssh; then die "libssh2 was not used"; fi
  training job 2 'max_steps: 50' 'ranks_per_node: 1'
  run_job job
  same "$(status job '.ranks | map(.node)') $(spinctl node list -o json | jq -c 'map(.name)')" '["a","b"] ["a","b"]'
  same_run job undisturbed
}

test_an_unknown_host_needs_its_fingerprint_accepted() {
  start_sshd
  : >known_hosts
  local fingerprint add=(spinctl node add a 127.0.0.1 -p "$port" -i id --known-hosts known_hosts --work-dir "$PWD/nodes")
  fingerprint=$(ssh-keygen -lf host_key.pub | cut -d' ' -f2)
  node a ''
  exits 0 "($fingerprint) is not in $PWD/known_hosts" spinctl apply a.yaml
  exits 2 "add --fingerprint $fingerprint" "${add[@]}" </dev/null
  exits 2 'not SHA256:other' "${add[@]}" --fingerprint SHA256:other
  [[ ! -s known_hosts && ! -e nodes ]] || die "a refused host was touched"
  exits 0 'it is Ready' "${add[@]}" --fingerprint "$fingerprint"
  runs_a_job
}

test_a_changed_or_revoked_key_is_refused() {
  start_sshd
  node a ''
  echo "@revoked * $(cat host_key.pub)" >>known_hosts
  exits 0 'is revoked' spinctl apply a.yaml
  make_key other
  echo "[127.0.0.1]:$port $(cat other.pub)" >known_hosts
  exits 0 'has changed' spinctl apply a.yaml
  same "$(node_status a .state)" Unreachable
  [[ ! -e nodes ]] || die "a refused host was touched"
}

listen_in_silence() { exec nc -kld 127.0.0.1 "$port" >/dev/null; }

test_each_failure_to_connect_has_its_own_message() {
  start_sshd
  make_key wrong
  node wrong_key 'identity_file: wrong'
  node no_key 'identity_file: absent'
  node no_room ''
  sed -i "s|work_dir:.*|work_dir: $PWD/id/folder|" no_room.yaml
  listen_somewhere listen_in_silence
  node silent '' 'timeout: 2s'
  listen_somewhere listen_in_silence
  kill $!
  node closed ''
  spinctl apply wrong_key.yaml no_key.yaml no_room.yaml silent.yaml closed.yaml
  has "$(node_status wrong_key .reason)" 'the login was refused'
  has "$(node_status no_key .reason)" 'absent does not exist'
  has "$(node_status no_room .reason)" 'Not a directory'
  has "$(node_status silent .reason)" 'no SSH server answers'
  has "$(node_status closed .reason)" 'refuses connections'
  shell_job job true
  exits 0 'closed is not connected' spinctl apply job.yaml
}

test_alias_agent_and_hashed_known_hosts() {
  make_key host_key_ecdsa ecdsa
  start_sshd -h "$PWD/host_key_ecdsa"
  ssh-keygen -qH -f known_hosts 2>/dev/null
  sed -i '1i a malformed line' known_hosts
  printf 'Host gp\n HostName 127.0.0.1\n Port %s\n UserKnownHostsFile %s\n IdentityFile /none\n' "$port" "$PWD/known_hosts" >ssh_config
  spinctl status >/dev/null # the controller is older than the agent
  export SSH_AUTH_SOCK=$PWD/agent.sock
  ssh-agent -D -a "$SSH_AUTH_SOCK" >/dev/null &
  helpers+=($!)
  eventually ssh-add -q id 2>/dev/null
  exits 0 'it is Ready' spinctl node add gp --work-dir "$PWD/it's a \$(folder)"
  if uses_openssh; then die "libssh2 was not used"; fi
  runs_a_job
  eventually test -d "it's a \$(folder)/spin-agents"
}

test_rsa_keys() {
  make_key id rsa
  make_key host_key rsa
  start_sshd
  node a ''
  spinctl apply a.yaml
  runs_a_job
}

test_proxy_jump() {
  start_sshd
  printf 'Host inner\n ProxyJump gate\nHost *\n HostName 127.0.0.1\n Port %s\n UserKnownHostsFile %s\n IdentityFile %s\n' \
    "$port" "$PWD/known_hosts" "$PWD/id" >ssh_config
  exits 0 'it is Ready' spinctl node add inner --work-dir "$PWD/nodes"
  uses_openssh
  runs_a_job
}

test_a_talkative_login_in_another_shell() {
  start_sshd -o 'ForceCommand=echo Welcome; echo oops >&2; printf "no line end"; exec tcsh -fc "$SSH_ORIGINAL_COMMAND"'
  node a ''
  spinctl apply a.yaml
  runs_a_job
}

test_a_node_with_only_busybox() {
  mkdir applets
  busybox --install -s applets
  start_sshd -o "ForceCommand=PATH=$PWD/applets exec sh"
  node a ''
  spinctl apply a.yaml
  runs_a_job
}

test_another_architecture_uses_an_installed_agent() {
  mkdir fake
  printf '#!/bin/sh\necho riscv64\n' >fake/uname
  chmod +x fake/uname
  start_sshd -o "ForceCommand=HOME=$PWD PATH=$PWD/fake:/usr/bin:/bin exec sh"
  node a ''
  exits 0 "it is riscv64 and this machine is $(uname -m), so install Spin" spinctl apply a.yaml
  ln -s "$(command -v spin-agent)" fake
  spinctl apply a.yaml
  runs_a_job
}

test_a_dropped_connection_costs_nothing() {
  start_sshd
  node a ''
  spinctl apply a.yaml
  shell_job job 'i=0; until [ -e $SPIN_OUTPUT_DIR/enough ]; do i=$((i + 1)); echo $i; sleep 0.002; done; echo $i >$SPIN_OUTPUT_DIR/count'
  spinctl apply job.yaml
  eventually has_log job 5
  pgrep -P "${helpers[0]}" | xargs kill -KILL
  touch runs/job/enough
  succeeds job
  same "$(status job .attempt)" 1
  spinctl logs job | cmp - <(seq "$(cat runs/job/count)")
}

test_an_agent_leaves_if_its_controller_vanishes_before_the_hello() {
  mkfifo silence
  spin-agent attach "$scratch/agent" <>silence >said &
  helpers+=($!)
  eventually test -s said
  eventually no_agents_left
}

test_a_damaged_agent_is_copied_again() {
  start_sshd
  node a ''
  spinctl apply a.yaml
  spinctl shutdown
  eventually no_agents_left
  : >"$(echo nodes/spin-agents/*/ld.so)"
  runs_a_job
}

# Everything that a node is sent counts, except oneDNN on a processor that uses it. Debugging symbols do not.
test_the_travelling_agent_stays_small() {
  local libraries library bytes
  libraries=$(ldd "$(command -v spin-agent)")
  for library in dnnl ssh2 sqlite curl microhttpd; do lacks "$libraries" "lib$library"; done
  [[ $libraries != *libasan* ]] || skip "the sanitizers' libraries are large"
  start_sshd
  node a '' 'resources: {gpu_ids: []}'
  exits 0 'it is Ready' spinctl apply a.yaml
  cp -r nodes/spin-agents sent
  strip --strip-debug sent/*/spin-agent
  if grep -qw amx_bf16 /proc/cpuinfo; then find sent -name 'libdnnl.so*' -delete; fi
  bytes=$(du -sb sent | cut -f1)
  ((bytes > 1000000 && bytes < 20000000)) || die "a node is sent $bytes bytes: $(du -ak sent | sort -n)"
}

# config LINE...: makes the last sshd the host `gp`. The first value of a setting counts, so these replace the usual ones.
config() {
  printf '%s\n' 'Host gp' "$@" 'HostName 127.0.0.1' "Port $port" "UserKnownHostsFile $PWD/known_hosts" "IdentityFile $PWD/id" >ssh_config
}

add_gp() { spinctl node add gp --work-dir "$PWD/nodes" "$@"; }

test_ciphers_and_other_settings_are_honoured() {
  local setting
  start_sshd -o LogLevel=DEBUG -o 'AcceptEnv=GREETING'
  config 'Ciphers aes256-gcm@openssh.com' 'KexAlgorithms ecdh-sha2-nistp384' 'SetEnv GREETING=hello'
  exits 0 'it is Ready' add_gp
  same "$(grep -o 'kex: algorithm: [a-z0-9-]*\|cipher: [a-z0-9-]*' sshd.log | sort -u | xargs)" 'cipher: aes256-gcm kex: algorithm: ecdh-sha2-nistp384'
  # Each of these rules out the only way in.
  for setting in 'HostKeyAlgorithms ecdsa-sha2-nistp256' 'AddressFamily inet6' 'PubkeyAcceptedAlgorithms rsa-sha2-512' \
    $'Ciphers aes128-ctr\nMACs hmac-md5' 'PreferredAuthentications password' 'HostKeyAlias elsewhere'; do
    config "$setting"
    spinctl shutdown
    node_is gp Unreachable || die "$setting was ignored"
  done
  config 'ServerAliveInterval 10' 'HashKnownHosts yes' 'SendEnv LANG LC_*' 'ForwardAgent yes'
  spinctl shutdown
  eventually node_is gp Ready
  if uses_openssh; then die "libssh2 was not used"; fi
}

test_spin_keeps_the_key_if_known_hosts_is_dev_null() {
  local through
  start_sshd
  config 'UserKnownHostsFile /dev/null' 'StrictHostKeyChecking no'
  exits 0 'it is Ready' add_gp --fingerprint "$(ssh-keygen -lf host_key.pub | cut -d' ' -f2)"
  config 'UserKnownHostsFile /dev/null' 'StrictHostKeyChecking no' 'Compression yes'
  spinctl shutdown
  runs_a_job
  uses_openssh
  make_key other
  echo "[127.0.0.1]:$port $(<other.pub)" >home/known_hosts
  for through in 'Compression yes' 'Compression no'; do
    config 'UserKnownHostsFile /dev/null' 'StrictHostKeyChecking no' "$through"
    spinctl shutdown
    has "$(node_status gp .reason)" "$SPIN_HOME/known_hosts"
    node_is gp Unreachable
  done
}

test_node_add_says_which_host_a_name_stands_for() {
  start_sshd
  config
  exits 0 'this adds one host, gp, under the name gpu2' spinctl node add gpu2 gp --work-dir "$PWD/nodes"
  has "$(spinctl node list | xargs)" ' 0 gp'
  exits 0 'changed, and is no longer gp' spinctl node add gpu2 local
}

test_one_machine_is_not_counted_twice() {
  start_sshd
  config
  add_gp
  exits 2 'gp is already the node gp, so again was not added' spinctl node add again gp --work-dir "$PWD/nodes"
  exits 2 'this machine is already the node gp' spinctl node add local
  same "$(spinctl node list -o json | jq -c 'map(.name)')" '["gp"]'
  node a ''
  exits 0 'the same machine as node gp' spinctl apply a.yaml
  shell_job job true 'ranks: 2' 'ranks_per_node: 1'
  spinctl apply job.yaml
  has "$(status job .reason)" 'the Ready nodes could hold 1'
  add_gp --cpus 1
  succeeds job
  add_gp --work-dir "$PWD/other"
  node_is a Ready
}

holds_a_secret() { grep -rqs planted-secret nodes/*-a-v*/; }

test_a_removed_node_is_cleaned_first_or_when_it_returns() {
  start_blind_sshd
  node a '' 'timeout: 2s'
  echo planted-secret >given
  shell_job job 'test -s given' 'files: [given]'
  spinctl apply a.yaml
  run_job job
  holds_a_secret
  exits 0 'node a is removed' spinctl node remove a
  if holds_a_secret; then die "the cache was left"; fi

  spinctl apply a.yaml
  run_job job --fresh
  spinctl shutdown
  mv authorized_keys locked_out
  exits 0 'node a is away' spinctl node remove a
  holds_a_secret
  spinctl shutdown
  mv locked_out authorized_keys
  eventually is_unlisted a
  if holds_a_secret; then die "the cache was left"; fi

  spinctl apply a.yaml
  spinctl shutdown
  rm authorized_keys
  exits 0 'stays there' spinctl node remove --force a
  is_unlisted a
}

is_unlisted() { [[ -z $(node_status "$1" .name) ]]; }

test_only_unused_builds_of_the_agent_are_removed() {
  local builds=nodes/spin-agents
  mkdir -p $builds/{0.4.0-00000000000{0,1}{,-cuda},0.4.0-000000000002,notes}
  cp "$(command -v sleep)" $builds/0.4.0-000000000001/spin-agent
  $builds/0.4.0-000000000001/spin-agent 600 &
  helpers+=($!)
  touch -d '100 days ago' $builds/*[01as]
  start_sshd
  node a ''
  spinctl apply a.yaml
  same "$(cd $builds && echo 0.4.0* notes*)" '0.4.0-000000000001 0.4.0-000000000001-cuda 0.4.0-000000000002 notes'
}
