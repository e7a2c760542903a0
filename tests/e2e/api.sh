# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154,SC2317 # the scripts are for Python and the ranks' shells; the runner sets the variables
# The controller's API, spoken directly, and what clients rely on it for.

# request METHOD PARAMETERS
request() { printf '{"type": "%s", "protocol": 1, "release": "%s", "params": %s}\n' "$1" "$(release)" "$2"; }
release() { spind --version | cut -d' ' -f2; }

# Sends all the lines of its input at once, creates the file `sent`, and prints each reply's error, or else its result.
send() {
  python3 -c '
import json, os, socket, struct, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect(os.environ["SPIN_HOME"] + "/spind.sock")
lines = sys.stdin.buffer.read().splitlines()
peer.sendall(b"".join(struct.pack(">II", len(line), 0) + line for line in lines))
open("sent", "w").close()
replies = peer.makefile("rb")
for _ in lines:
    text, payload = struct.unpack(">II", replies.read(8))
    reply = json.loads(replies.read(text + payload)[:text])
    print(reply.get("error") or json.dumps(reply["result"]))'
}

refuses() { has "$(request "$1" "$2" | send)" "$3"; }

# apply_of JOB PYTHON: the parameters that would apply it again, once that has edited `document`, `spec` or `plan`.
apply_of() {
  python3 -c '
import json, os, sqlite3, sys
database = sqlite3.connect(os.environ["SPIN_HOME"] + "/spin.db")
document, plan = map(json.loads, database.execute("SELECT spec, plan FROM jobs WHERE name = ?", sys.argv[1:2]).fetchone())
spec = document["spec"]
exec(sys.argv[2])
print(json.dumps({"jobs": [[{"spec": document, "plan": plan}]], "private": {"local": [], "caller": [], "named": [], "secrets": []},
                  "mode": "plain", "dry_run": False}))' "$@"
}

test_a_bad_request_is_refused_by_name() {
  local controller
  training job 1 'max_steps: 1'
  run_job job
  controller=$(controller_pid)

  refuses get_job '{}' 'a "get_job" request is malformed: name is missing'
  refuses get_job '{"name": 7}' 'name is not a string'
  refuses get_job '[]' 'it is not an object'
  refuses set_goal '{"name": "job", "goal": "explode"}' 'goal has an unknown value'
  refuses list_jobs '{"after": -5000000000000}' 'after must be from 0'
  refuses list_jobs '{"after": 0, "labels": {"a": 1}}' 'labels does not map names to strings'
  refuses check_order '{"after": {"job": [1]}}' 'after does not map names to lists of names'
  refuses read_log '{"job": 1, "attempt": 1, "rank": 0, "offset": 0, "bytes": 1000000}' 'bytes must be from 0 to 131072'
  refuses apply_node '{"spec": {}, "dry_run": false}' 'malformed: spec: '
  refuses dance '{}' 'there is no request "dance"'
  has "$(send <<<'{"type": "list_nodes"}')" 'a request is malformed: protocol is missing'

  has "$(request apply_jobs "$(apply_of job pass)" | send)" '"summary": "unchanged"'
  refuses apply_jobs "$(apply_of job 'document["metadata"]["name"] = "../up"')" 'malformed: jobs: spec: '
  refuses apply_jobs "$(apply_of job 'spec["train"]["args"]["per_device_train_batch_size"] = 0')" per_device_train_batch_size
  refuses apply_jobs "$(apply_of job 'del plan["config"]')" 'job: its plan lacks the model'
  refuses apply_jobs "$(apply_of job 'plan["inputs"]["../up"] = plan["inputs"].popitem()[1]')" ../up
  same "$(controller_pid) $(spinctl status -o json | jq -c 'map(.attempt)')" "$controller [1]"
}

test_a_stored_spec_that_no_agent_would_take_fails_its_job() {
  shell_job job 'echo up; exec sleep 600'
  spinctl apply job.yaml
  eventually has_log job up
  spinctl suspend job
  spinctl shutdown
  python3 -c '
import os, sqlite3
with sqlite3.connect(os.environ["SPIN_HOME"] + "/spin.db") as database:
    database.execute("UPDATE jobs SET spec = json_set(spec, ?, ?)", ("$.spec.workdir", "relative"))'
  spinctl resume job
  await job '.phase == "Failed"'
  has "$(status job .reason)" 'spec.workdir: the path is not absolute'
}

test_another_release_can_only_stop_the_controller() {
  spinctl status
  has "$(send <<<'{"type": "jobs", "protocol": 1, "release": "0.3.0", "ssh_agent": null}')" \
    "of another release ($(release)); \`spinctl shutdown\` stops it"
  same "$(send <<<'{"type": "shutdown", "protocol": 1, "release": "0.3.0", "ssh_agent": null}')" '{"running": 0}'
  eventually eval '[[ -z $(controller_pid) ]]'
}

test_json_has_the_released_keys_in_order() {
  keys() { python3 -c "import json, sys; print(*json.load(sys.stdin)$1)"; }
  shell_job job true 'sweep: {env.X: [a]}'
  run_job job
  same "$(spinctl status job -o json | keys '[0]')" "name phase reason attempt world_size step max_steps \
resumed_from_step output_dir latest_checkpoint ranks loss tokens_per_second global_batch_size threads labels created id \
failed_rank seconds_left goal priority time_limit out_of_time expected_start after sweep sweep_values hub_commits \
after_failed usage eval_loss"
  same "$(spinctl status job-a -o json | keys '["usage"]')" \
    'waiting_seconds running_seconds cpu_hours busy_cpu_hours gpu_hours peak_memory_bytes attempts goodput'
  same "$(status job-a '[.max_steps, .loss, .failed_rank, .after, .time_limit, .usage.goodput] | unique')" '[null]'
  same "$(spinctl node list -o json | keys '[0]')" \
    'name state reason cpus memory_bytes gpus host labels jobs connecting gpu_model busy_gpus gpu_memory_bytes'
  same "$(spinctl events job -o json | keys '[0]')" 'attempt type message time job'
}

test_logs_come_whole_whatever_the_length_of_their_lines() {
  { seq 100000 && head -c 3000000 /dev/zero | tr '\0' x && printf '\nlast\n'; } >printed
  shell_job job "[ \$RANK = 0 ] || cat $PWD/printed" 'ranks: 2'
  run_job job
  spinctl logs job --rank 1 | cmp - printed
  spinctl logs job | cmp - <(sed 's/^/[1] /' printed)
  spinctl logs job -o json | jq -j '.[].text' | cmp - <(tr -d '\n' <printed)
}

test_an_apply_that_waits_for_its_folder_is_judged_again_and_answered_in_order() {
  local sender
  mount_file_server server
  training model 1 'max_steps: 1'
  run_job model
  request apply_jobs "$(apply_of model "document['metadata']['name'] = 'job'; spec['output_dir'] = '$PWD/server/job'")" >requests
  request expand_name '{"name": "model"}' >>requests
  freeze
  send <requests >replies &
  sender=$!
  eventually test -e sent

  # Meanwhile a command takes the name.
  shell_job job true
  run_job job
  [[ ! -s replies ]] || die "it did not wait"
  thaw
  wait $sender
  has "$(head -n 1 replies)" 'job: changing what it runs makes it another experiment'
  same "$(tail -n 1 replies)" '{"jobs": ["model"], "is_sweep": false}'
}

test_views_answer_while_a_folder_hangs() {
  local url record='echo "{\"step\": 1, \"loss\": 2.5}" >$SPIN_OUTPUT_DIR/metrics.jsonl'
  curves() { curl --disable --silent --max-time 60 --noproxy '*' "${url}api/curves?name=$1"; }
  shows() { [[ $(curves "$1") == *"$2"* ]]; }
  mount_file_server server
  shell_job stuck "$record" 'sweep: {env.X: [a, b]}' 'output_dir: server/stuck'
  shell_job other "$record"
  run_job stuck
  run_job other
  spinctl dashboard >printed.url 2>/dev/null &
  helpers+=($!)
  eventually test -s printed.url
  url=$(<printed.url)

  # The leak check at exit would wait for the thread that reads the folder.
  ASAN_OPTIONS+=:detect_leaks=0
  freeze
  exits 0 'stuck-b  X=b' timeout 60 spinctl status stuck
  exits 0 "note: stuck-a: $PWD/server/stuck/" timeout 60 spinctl status stuck
  has "$(curves stuck-a)" 'does not answer'
  eventually shows other '"last":2.5'
  thaw
  eventually shows stuck-a '"last":2.5'
  eventually holds stuck 'map(.loss) == [2.5, 2.5]'
}

test_an_end_is_told_only_once_it_is_stored() {
  cc -shared -fPIC -o slow_disk.so "$tests/e2e/fakes/slow_disk.c"
  spinctl status && spinctl shutdown
  LD_PRELOAD=$PWD/slow_disk.so ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 spinctl status
  shell_job job 'exit 3' 'restart: {max_restarts: 0}'
  exits 1 'has Failed' spinctl apply job.yaml --wait
  same "$(python3 -c 'import sqlite3; print(*sqlite3.connect("home/spin.db").execute("SELECT phase FROM summaries").fetchone())')" Failed
}
