# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # the runner sets build, tests and scratch, and start_sshd reads sshd_wrapper
# NCCL needs the node's own libraries: its libibverbs to reach InfiniBand, and a C++ library as new as NCCL itself.

# Starts two ranks on CPUs, and sets $maps to the libraries of the first.
train_on_cpus() {
  training job 2 'max_steps: 1000000, save_strategy: "no"'
  sed -i 's/resources: {/&gpus: 0, /' job.yaml
  spinctl apply job.yaml --fresh
  await_step job 1
  maps=$(grep -o '/.*\.so.*' "/proc/$(status job '.ranks[0].pid')/maps" | sort -u)
  spinctl delete job
}

find_own_verbs() {
  own_verbs=$(cc -print-file-name=libibverbs.so.1)
  [[ -e $own_verbs ]] || skip "this machine has no libibverbs"
  own_verbs=$(realpath "$own_verbs")
}

verbs_finding() { spinctl node check "$@" -o json | jq -r '.[] | select(.item == "libibverbs") | .state + " " + .detail' || true; }

add_gpu_node() {
  start_sshd
  node gpu '' 'resources: {gpu_ids: [60]}'
  spinctl apply gpu.yaml
}

restart_agent() {
  spinctl shutdown
  eventually no_agents_left
}

test_the_travelling_agent_uses_the_nodes_own() {
  local links
  find_own_verbs
  # oneDNN brings a C++ library along.
  # shellcheck disable=SC2016 # for the other shell
  sshd_wrapper=(sh -c 'exec "$0" -o "SetEnv=HOME=$PWD SPIN_CPU_PRODUCTS=onednn" "$@"')
  add_gpu_node
  train_on_cpus
  has "$(grep libdnnl <<<"$maps")" "$scratch/nodes/"
  has "$(grep libssl <<<"$maps")" "$scratch/nodes/"
  lacks "$(grep -F libstdc++ <<<"$maps")" "$scratch/"
  same "$(verbs_finding)" "ok $own_verbs"
  links=$(echo nodes/spin-agents/*-cuda)

  # Also where the node's libc is too old.
  restart_agent
  echo unusable >"$links/.links/libc.so.6"
  train_on_cpus
  has "$(grep '/libc\.so' <<<"$maps")" "$scratch/"
  same "$(verbs_finding)" "ok $own_verbs"
}

test_a_node_without_one_is_told_so() {
  find_own_verbs
  # A command after these words runs where the machine's libibverbs cannot be seen.
  # shellcheck disable=SC2016 # for the other shell
  sshd_wrapper=(unshare --mount sh -c 'mount -t overlay -o "lowerdir=$PWD/removed:$0" none "$0" && exec "$@"'
    "${own_verbs%/*}")
  mkdir removed
  { mknod removed/libibverbs.so.1 c 0 0 && "${sshd_wrapper[@]}" true; } || skip "hiding a library needs root and overlayfs"
  add_gpu_node
  has "$(verbs_finding)" 'warning the node has none, so NCCL uses TCP'
  # One that a job brings, as in a conda environment, is used.
  mkdir conda
  cp "$own_verbs" conda/libibverbs.so.1
  same "$(verbs_finding --env "LD_LIBRARY_PATH=$PWD/conda")" "ok $PWD/conda/libibverbs.so.1"
}

test_the_tarball_uses_the_machines_own() {
  find_own_verbs
  cmake --install "$build" --component Unspecified --prefix "$PWD/spin" >/dev/null
  (cd spin && "$tests/../packaging/finish" TGZ spin-train)
  PATH=$PWD/spin/bin:$PATH
  train_on_cpus
  has "$(grep libssl <<<"$maps")" "$scratch/spin/"

  # And so does the agent that it sends to a node.
  add_gpu_node
  train_on_cpus
  has "$(grep libssl <<<"$maps")" "$scratch/nodes/"
  same "$(verbs_finding)" "ok $own_verbs"
}
