# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # the scripts are for other shells; scratch is set by the runner
# What travels between the controller and its nodes, over a real sshd on loopback.

# stop_while_frozen VERB: the job `stuck` has written on its node, and then its output_dir hangs.
stop_while_frozen() {
  local rank
  start_blind_sshd
  mount_file_server runs/server
  node a '' 'resources: {cpus: 0.1}'
  spinctl apply a.yaml
  shell_job stuck 'echo kept | tee $SPIN_OUTPUT_DIR/result; exec sleep 600' "output_dir: $PWD/runs/server/stuck"
  shell_job next true
  spinctl apply stuck.yaml
  eventually has_log stuck kept
  rank=$(status stuck '.ranks[0].pid')
  spinctl apply next.yaml
  freeze
  spinctl "$1" stuck >stopping.log 2>&1 &
  helpers+=($!)
  eventually is_gone "$rank"
  succeeds next
  same "$(status stuck .phase)" Stopping
  thaw
  wait $!
  same "$(<runs/server/stuck/result)" kept
}

test_cancel_frees_the_node_of_a_job_whose_output_dir_hangs() {
  stop_while_frozen cancel
  await stuck '.phase == "Cancelled"'
}

test_delete_frees_the_node_of_a_job_whose_output_dir_hangs() {
  stop_while_frozen delete
  exits 2 'there is no job' spinctl status stuck
}

# The command writes nothing, so its staging folder is all that it still needs output_dir for.
test_a_job_has_ended_only_once_it_has_left_its_output_dir() {
  start_blind_sshd
  mount_file_server runs/server
  node a ''
  spinctl apply a.yaml
  shell_job job "echo up; until [ -e $PWD/end ]; do sleep 0.05; done" "output_dir: $PWD/runs/server/job"
  shell_job other true
  spinctl apply job.yaml
  eventually has_log job up
  same "$(ls -A runs/server/job)" .spin
  freeze
  touch end
  await job '.ranks[0].exit_code == 0'
  run_job other
  same "$(status job .phase)" Stopping
  thaw
  succeeds job
  same "$(ls -A runs/server/job)" ''
}

test_onednn_goes_only_to_a_node_that_uses_it() {
  local rank
  if grep -qw amx_bf16 /proc/cpuinfo; then skip "every node here uses oneDNN"; fi
  start_sshd
  node a ''
  exits 0 'it is Ready' spinctl apply a.yaml
  same "$(search find nodes/spin-agents -name 'libdnnl*' -o -name 'libOpenCL*')" ''

  start_sshd -o 'ForceCommand=SPIN_CPU_PRODUCTS=onednn exec sh'
  node b ''
  exits 0 'it is Ready' spinctl apply b.yaml
  training job 1 'max_steps: 1000000, save_steps: 1000000' 'node_selector: {name: b}'
  spinctl apply job.yaml
  await_step job 1
  rank=$(status job '.ranks[0].pid')
  has "$(<"/proc/$rank/maps")" "$(echo "$scratch"/nodes/spin-agents/*-onednn)/libdnnl.so"
  same "$(grep '\.so' "/proc/$rank/maps" | sed '/\/spin-agents\//d')" ''

  # A node with GPUs starts its agent in another way.
  node c '' 'resources: {gpu_ids: [0]}'
  exits 0 'it is Ready' spinctl apply c.yaml
  training other 1 'max_steps: 1000000, save_steps: 1000000' 'node_selector: {name: c}'
  spinctl apply other.yaml
  await_step other 1
  rank=$(status other '.ranks[0].pid')
  has "$(tr '\0' ' ' <"/proc/$rank/cmdline")" -cuda/
  has "$(<"/proc/$rank/maps")" -onednn/libdnnl.so
}

# A node of another architecture runs the spin-agent on its PATH, which here says a hello that lacks most of its keys.
test_a_malformed_message_is_named() {
  mkdir fake
  printf '#!/bin/sh\necho riscv64\n' >fake/uname
  cat >fake/spin-agent <<'SCRIPT'
#!/bin/sh
printf '\n@spin: attached\n\0\0\0\035\0\0\0\0{"type":"hello","protocol":1}'
exec cat >/dev/null
SCRIPT
  chmod +x fake/*
  start_sshd -o "ForceCommand=HOME=$PWD PATH=$PWD/fake:/usr/bin:/bin exec sh"
  node a ''
  exits 0 'a "hello" message is malformed: release is missing' spinctl apply a.yaml
}

test_a_node_connects_while_an_output_dir_hangs() {
  start_sshd
  mount_file_server server
  training stuck 1 'max_steps: 1000000, save_steps: 1000000' "output_dir: $PWD/server/stuck"
  spinctl apply stuck.yaml
  await_step stuck 1
  freeze
  node a ''
  exits 0 'it is Ready' timeout 30 spinctl apply a.yaml
  thaw
}
