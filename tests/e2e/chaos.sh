# shellcheck shell=bash
# shellcheck disable=SC2154 # helpers is set by the runner
# Random faults against the engine and a command, which run side by side on real SSH hosts. CHAOS_FAULTS and CHAOS_SEED
# choose how many and which, and CHAOS_KINDS from which kinds.

# write_command NAME STEPS TENTHS_OF_A_SECOND LINE...
# Each rank keeps two chains of files, in its output folder and in its working folder, and goes on where they end. A file
# is made from the one before, so one that comes back wrong spoils the rest. There is also a log that grows, and a
# checkpoint that replaces the last one, with a link to it.
write_command() {
  cat >chain.sh <<'END'
extend() {
  local value=$RANK
  [[ ! -e $1/item-$n ]] || return 0
  ((n == 1)) || read -r value <"$1/item-$((n - 1))"
  echo $(((value * 31 + n) % 1000003)) >"$1/new"
  ((n % 3)) || chmod 700 "$1/new"
  mv "$1/new" "$1/item-$n"
}

out=$SPIN_OUTPUT_DIR/rank$RANK work=rank$RANK
mkdir -p "$out" "$work"
rm -f "$out/new" "$work/new"
touch "$out/steps.log"
logged=$(wc -l <"$out/steps.log")
for ((n = 1; n <= LAST; n++)); do
  ((n <= logged)) || echo $n >>"$out/steps.log"
  [[ ! -e $out/item-$n || ! -e $work/item-$n ]] || continue
  extend "$out"
  extend "$work"
  if ((PAUSE || n == LAST)); then
    mkdir -p "$out/save-$n"
    seq $n $((n + 20000)) >"$out/save-$n/state"
    ln -sfn "save-$n" "$out/latest"
    find "$out" -mindepth 1 -maxdepth 1 ! -name 'item-*' ! -name "save-$n" ! -name latest ! -name steps.log -exec rm -r {} +
    echo "step $n"
    sleep "0.$PAUSE"
  fi
done
END
  spec "$1" 'command: [bash, -e, chain.sh]' 'files: [chain.sh]' 'ranks: 2' 'resources: {cpus: 0.1}' "env: {LAST: $2, PAUSE: $3}" "${@:4}"
}

# It looks behind the file server, which is faster.
items_at_home() { (cd exported && printf '%s\n' script/{,work/}rank?/item-* | sed '/\*/d' | sort); }

tree_of() {
  cd "exported/$1" || exit
  find rank* work/rank* -printf '%p %y %m %l\n' | sort
  find rank* work/rank* -type f -exec cksum {} + | sort -k3
}

# signal_on K SIGNAL PID: does nothing if the process has ended meanwhile.
signal_on() { if cluster pids "$1" | grep -x "$3" >/dev/null; then kill "-$2" "$3" 2>/dev/null || true; fi; }
kill_controller() { controller_pid | xargs -r kill -KILL 2>/dev/null || true; }

# This keeps the engine's steps few, since they are all taken again undisturbed.
usual_link() { cluster slow "$1" 24mbit 10gbit; }

# Some of these are longer than the nodes' timeout.
pause() { sleep "$((RANDOM % 3)).$((RANDOM % 10))"; }

# while_the_controller_sleeps COMMAND...
while_the_controller_sleeps() {
  helpers+=("$(controller_pid)")
  kill -STOP "${helpers[-1]}"
  "$@"
  kill -CONT "${helpers[-1]}"
  unset 'helpers[-1]'
}

# Spin leaves the ranks that a backup does not know to their owner, and their jobs wait for them.
kill_unknown_gangs() {
  local node
  for node in $(spinctl node list -o json | jq -r '.[] | select(.notes // "" | contains("kill-unknown")).name'); do
    spinctl node kill-unknown "$node" &>/dev/null || true
  done
}

# throw FAULT JOB
throw() {
  local rank=$((RANDOM % 3)) pid k
  [[ $2 == engine ]] || rank=$((RANDOM % 2))
  read -r pid k < <(status "$2" ".ranks[$rank] // {node: \"node1\"} | \"\(.pid) \(.node | ltrimstr(\"node\"))\"")
  echo "$SECONDS s: $1, at rank $rank of $2 on node$k"
  case $1 in
    kill_rank) signal_on "$k" KILL "$pid" ;;
    stop_rank) signal_on "$k" STOP "$pid" ;;
    kill_agent) signal_on "$k" KILL "$(parent "$(parent "$pid" 2>/dev/null || true)" 2>/dev/null || true)" ;;
    kill_controller) kill_controller ;;
    sleep) while_the_controller_sleeps pause ;;
    return_early)
      while_the_controller_sleeps cluster isolate
      if ((RANDOM % 2)); then kill_controller; fi
      spinctl status >/dev/null 2>&1 || true
      sleep 2.5
      cluster rejoin
      ;;
    restore) spinctl restore backup >/dev/null ;;
    cut)
      cluster cut "$k"
      pause
      cluster mend "$k"
      ;;
    slow)
      cluster slow "$k" 8mbit
      slow_node=$k
      ;;
    freeze_output_dir)
      freeze
      pause
      thaw
      ;;
    freeze_work_dir)
      cluster freeze "$k"
      pause
      cluster thaw "$k"
      ;;
    wipe)
      cluster wipe "$k"
      usual_link "$k"
      sleep $((RANDOM % 3))
      cluster boot "$k"
      ;;
  esac
  # Now and then the controller dies while it deals with the fault.
  if ((RANDOM % 4 == 0)); then
    sleep "0.0$((RANDOM % 10))"
    kill_controller
  fi
}

# both_run STEP
both_run() {
  kill_unknown_gangs
  [[ $(spinctl status -o json | jq --argjson step "$1" 'all(.phase == "Running" and all(.ranks[]; .pid)) and
    any(.name == "engine" and .step > ([$step, .resumed_from_step] | max) + 2)') == true ]]
}

no_ranks_left() {
  local k
  for k in 1 2 3 4; do
    if cluster pids $k | xargs -r ps -o args= | grep 'spin-supervisor\|spin-agent rank\|chain.sh' >/dev/null; then return 1; fi
  done
}

test_faults_leave_no_trace() {
  local all='kill_rank slow kill_agent sleep freeze_output_dir wipe restore return_early freeze_work_dir cut stop_rank kill_controller'
  local jobs=(engine script) faults fault count n step=0 last home='' slow_node='' slowed
  # The rate does not depend on max_steps, so the job can be told where to end once the faults are over.
  local args='lr_scheduler_type: constant, save_total_limit: 3'
  local lines=('ranks_per_node: 1' 'restart: {hang_timeout: 3s, grace_period: 1s, max_restarts: 1000}')
  read -ra faults <<<"${CHAOS_KINDS:-$all}"
  count=${CHAOS_FAULTS:-${#faults[@]}} RANDOM=${CHAOS_SEED:-1}
  losetup --find >/dev/null || skip "freezing a node's disk needs loop devices"
  export FREEZABLE=1
  start_hosts 4 2s
  for n in 1 2 3 4; do usual_link $n; done
  mount_file_server runs
  training engine 3 "$args, save_steps: 10, max_steps: 1000000" "${lines[@]}"
  write_command script 1000000 3 "${lines[@]}"
  spinctl apply engine.yaml script.yaml
  for ((n = 0; n < count; n++)); do
    fault=${faults[n < ${#faults[@]} ? n : RANDOM % ${#faults[@]}]}
    # Most faults come while the last is still being dealt with, but these need their process.
    if [[ $fault == *_rank || $fault == kill_agent ]] || ((n % 4 == 0)); then
      eventually both_run "$step"
      # A command's pause between restarts would grow to a minute.
      if [[ $(events script | grep '^Restarting\|^Suspended' | tail -n 1 || true) == 'Restarting: '*', in '* ]]; then
        spinctl suspend script >/dev/null && spinctl resume script >/dev/null
        eventually both_run "$step"
      fi
    fi
    ((n % 5)) || { rm -f backup && spinctl backup backup >/dev/null; }
    # A link stays slow through the next fault.
    slowed=$slow_node slow_node=
    throw "$fault" "${jobs[RANDOM % 2]}"
    [[ -z $slowed ]] || usual_link "$slowed"
    sleep 0.2
    step=$(status engine .step)
    # The command deletes no item, so none that has come home may vanish.
    same "$(comm -23 <(echo "$home") <(items_at_home) | xargs)" ''
    home=$(items_at_home)
  done

  eventually both_run "$step"
  spinctl suspend engine script
  step=$(($(status engine .step) + 20)) last=$(($(items_at_home | sed 's/.*-//' | sort -n | tail -n 1) + 3))
  training engine 3 "$args, save_steps: 10, max_steps: $step" "${lines[@]}"
  write_command script $last 3 "${lines[@]}"
  spinctl apply engine.yaml script.yaml
  spinctl resume engine script
  succeeds engine
  succeeds script
  eventually no_ranks_left
  echo "$SECONDS s: $count faults, $(status engine .attempt) and $(status script .attempt) attempts, $step and $last steps"

  spinctl node add here local
  training undisturbed 3 "$args, save_steps: $step, max_steps: $step" 'node_selector: {name: here}'
  write_command undisturbed-script $last 0 'node_selector: {name: here}' "output_dir: exported/undisturbed-script"
  run_job undisturbed
  run_job undisturbed-script
  same_weights engine undisturbed
  diff <(tree_of script) <(tree_of undisturbed-script)
  echo "$SECONDS s: the weights and the files are those of undisturbed runs"
}
