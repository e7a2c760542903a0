# shellcheck shell=bash
# Priorities, time limits, dependencies, sweeps and accounting.
# shellcheck disable=SC2016 # the scripts are for the ranks' shells

one_slot() {
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {cpus: %s}}\n' "$1" | spinctl apply - >/dev/null
}

test_preemption_and_a_time_limit_lose_no_step() {
  local step
  one_slot 0.5
  training victim 2 'max_steps: 1000000, save_strategy: "no"' 'restart: {max_restarts: 0}' 'time_limit: 1h'
  shell_job urgent 'until [ -e "$GO" ]; do sleep 0.02; done' 'priority: 1' "env: {GO: $PWD/go}"
  spinctl apply victim.yaml >/dev/null
  await_step victim 3
  spinctl apply urgent.yaml >/dev/null
  await victim '.phase == "Pending"'
  has "$(status victim .reason)" '"urgent" preempted it'
  step=$(status victim .step)
  touch go
  await_step victim $((step + 3))
  same "$(status victim .resumed_from_step)" "$step"

  sed -i 's/1h/1s/' victim.yaml
  exits 1 'it reached its time limit of 1s' spinctl apply victim.yaml --wait
  holds victim '.phase == "Suspended" and .out_of_time and .step == .latest_checkpoint.step'
  holds victim '.usage | .attempts == 2 and .goodput > 0 and .goodput <= 1 and .peak_memory_bytes > 1e6'
}

test_a_command_out_of_time_gets_sigterm_and_can_be_resumed() {
  shell_job slow 'cd "$SPIN_OUTPUT_DIR"; [ -e saved ] && exit; trap "touch saved; exit" TERM; touch ready; while :; do sleep 0.02; done' 'time_limit: 1h'
  spinctl apply slow.yaml >/dev/null
  eventually test -e runs/slow/ready
  sed -i 's/1h/1s/' slow.yaml
  exits 1 'it reached its time limit of 1s' spinctl apply slow.yaml --wait
  sed -i 's/1s/1h/' slow.yaml
  spinctl apply slow.yaml >/dev/null
  exits 0 Succeeded spinctl resume slow --wait
}

test_jobs_of_one_apply_start_by_priority_and_after() {
  local name
  one_slot 0.1
  for name in low high last; do shell_job $name "echo $name >>$PWD/order"; done
  echo '  priority: 2' >>high.yaml
  printf '  priority: 9\n  after: low\n' >>last.yaml
  spinctl apply last.yaml low.yaml high.yaml --wait >/dev/null 2>&1
  same "$(xargs <order)" 'high low last'
  same "$(status low .attempt)" 1

  shell_job new true
  echo '  after: [last]' >>low.yaml
  exits 2 'makes a cycle, so none of these could start: low, last, low' spinctl apply new.yaml low.yaml
  exits 2 'there is no job' spinctl status new
  shell_job broken false 'restart: {max_restarts: 0}'
  shell_job stranded true 'after: broken'
  exits 1 'it comes after "broken", which has Failed' spinctl apply stranded.yaml broken.yaml --wait
  echo '  after: [lost]' >>new.yaml
  exits 0 'new is Pending: it comes after "lost", and there is no such job' spinctl apply new.yaml
}

test_a_sweep_is_one_name_for_its_members() {
  training rates 1 'max_steps: 4' 'sweep: {train.args.learning_rate: [1e-4, 3e-2]}'
  shell_job report "cat $PWD/runs/rates/*/config.json" 'after: rates'
  exits 0 'learning_rate=3e-2' spinctl apply report.yaml rates.yaml --wait
  same "$(status rates 'map(.name)')" '["rates-1e-4","rates-3e-2"]'
  holds rates '.[1].eval_loss < .[0].eval_loss'
  same "$(status rates-1e-4 .output_dir)" "$PWD/runs/rates/rates-1e-4"
  exits 0 'rates-3e-2: unchanged' spinctl apply rates.yaml
  for verb in events logs metrics checkpoints; do
    same "$(spinctl $verb rates -o json | jq -c 'map(.job) | unique')" '["rates-1e-4","rates-3e-2"]'
    exits 0 rates-3e-2 spinctl $verb rates
  done

  shell_job rates-1e-4 true
  exits 2 'a member of the sweep rates has that name' spinctl apply rates-1e-4.yaml
  shell_job rates true
  exits 2 'that is the name of a sweep' spinctl apply rates.yaml
  shell_job grid 'sleep 1000' 'sweep: {env.A: [x, y], ranks: [1, 2]}'
  spinctl apply grid.yaml >/dev/null
  spinctl suspend grid >/dev/null
  same "$(status grid 'map(.phase) | unique')" '["Suspended"]'
  spinctl delete grid rates >/dev/null
  same "$(spinctl status -o json | jq -c 'map(.name)')" '["report"]'
}

test_status_filters_and_usage() {
  local name
  shell_job good true
  shell_job bad false 'restart: {max_restarts: 1}'
  shell_job other true
  sed -i 's/^metadata: {/&labels: {team: nlp}, /' good.yaml bad.yaml
  exits 1 Failed spinctl apply good.yaml bad.yaml other.yaml --wait
  listed() { spinctl status "$@" -o json | jq -r 'map(.name) | join(" ")'; }
  same "$(listed --label team=nlp)" 'good bad'
  same "$(listed --phase succeeded)" 'good other'
  same "$(listed --phase Failed,Running -l team=nlp)" bad
  exits 2 '--phase takes Pending' spinctl status --phase 'done'
  holds bad '.usage | .attempts == 2 and .cpu_hours > 0 and .gpu_hours == 0 and has("goodput") and .goodput == null'
  exits 0 '(total)' spinctl status --usage
}

test_all_ranks_is_one_for_each_gpu() {
  spec wide 'ranks: all' 'resources: {cpus: 0.1}' 'command: [printenv, CUDA_VISIBLE_DEVICES]'
  printf 'apiVersion: spin/v1\nkind: Node\nmetadata: {name: here}\nspec: {resources: {gpu_ids: []}}\n' >here.yaml
  spinctl apply here.yaml >/dev/null
  exits 2 'wide.yaml:5:10: spec.ranks: "all" is one for each GPU' spinctl apply wide.yaml
  sed -i 's/\[\]/[61, 62, 63]/' here.yaml
  spinctl apply here.yaml >/dev/null
  exits 0 '"ranks: all" is 3' spinctl apply wide.yaml --wait
  has_log wide 61,62,63
}
