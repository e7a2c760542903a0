# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# Specs as `init` writes them, as the schemas judge them, and as people save them.

validate() { "$tests/tools/validate_specs.py" "$@"; }
workloads() { spinctl init --list | awk 'NR > 1 { print $1 }'; }

test_schemas_judge_as_spin_does() {
  /usr/bin/python3 -c 'import importlib.util as u; exit(not (u.find_spec("jsonschema") and u.find_spec("yaml")))' ||
    skip 'python3-jsonschema or python3-yaml is missing'
  local workload line name faults count=0
  for workload in $(workloads); do spinctl init "$workload" "right/$workload.yaml" >/dev/null; done
  same "$(grep -l '^# yaml-language-server: .schema=file:///' right/*.yaml | wc -l)" "$(workloads | wc -l)"
  training spellings 1 'learning_rate: 1e-4, eval_strategy: no, report_to: [wandb], max_steps: 1e2' 'time_limit: "1:30:00"'
  echo '    lora: {init_lora_weights: true}' >>spellings.yaml
  sed -i 's/model: {/&load_in_4bit: true, bnb_4bit_use_double_quant: false, /' spellings.yaml
  spec units 'command: [a, 1]' 'resources: {cpus: all, memory: 4 GB}' 'restart: {grace_period: 1h 30m, hang_timeout: 1-12}'
  spinctl apply --dry-run spellings.yaml units.yaml >/dev/null
  validate right/*.yaml spellings.yaml units.yaml "$tests"/../examples/{,*/}*.yaml

  for line in 'rank: 2' 'ranks: 0' 'ranks: {min: 1}' 'time_limit: soon' 'time_limit: "1:30"' 'resources: {memory: 4 gigs}' \
    'resources: {cpus: many}' 'env: [a]' 'train: {model: {from: a}, data: {train: a}}'; do
    spec "wrong-$((++count))" 'command: [a]' "$line"
  done
  for line in 'learning_rate: fast' 'learning_rate: -1e-4' 'max_steps: 1.5' 'report_to: mlflow' 'bf16: 2' 'lr: 1' \
    'per_device_train_batch_size: most'; do
    training "wrong-$((++count))" 1 "$line"
  done
  spec wrong-0 'ranks: 1'
  faults=$(validate wrong-*.yaml 2>&1) && die 'wrong specs passed'
  for name in wrong-*.yaml; do
    has "$faults" "$name: spec"
    exits 2 "$name:" spinctl apply --dry-run "$name"
  done
}

test_init_keeps_files_and_text() {
  echo mine | tee text.yaml >b.txt
  exits 2 'text.yaml exists' spinctl init
  exits 2 'b.txt exists' spinctl init text b
  ln -s elsewhere c.yaml
  exits 2 'c.yaml exists' spinctl init command c.yaml
  exits 2 'did you mean "lora"' spinctl init lroa
  exits 2 'a file comes second' spinctl init job.yaml
  exits 2 'not the name of a file' spinctl init text .
  exits 2 'takes no --model' spinctl init text d --model gpt2
  exits 2 'is not a host name' spinctl init node d --host 'a}, b'
  same "$(cat text.yaml b.txt | xargs) $(echo ./*.{yaml,txt})" 'mine mine ./c.yaml ./text.yaml ./b.txt'

  seq 100 130 >'é: #@NAME@ "1".txt'
  spinctl init text 'mes essais/no.yaml' --data 'é: #@NAME@ "1".txt' >/dev/null
  same "$(spinctl plan 'mes essais/no.yaml' -o json | jq -r '"\(.name) \(.rows_read)"')" 'no 31'
  spinctl init text '~été 2' >/dev/null
  same "$(spinctl plan '~été 2.yaml' -o json | jq -r '"\(.name) \(.rows_read)"')" 'ete-2 64'
}

test_training_outlasts_its_events() {
  touch file
  training blocked 1 'max_steps: 2, logging_dir: file/logs'
  run_job blocked
  has_event blocked "TensorBoard's events stop here"
  same "$(spinctl metrics blocked -o json | jq -c 'map(.step)')" '[2,2]'
}

test_plan_counts_from_where_it_would_go_on() {
  MODEL='n_embd: 8' training job 1 'max_steps: 4, save_steps: 2'
  run_job job
  MODEL='n_embd: 8' training job 1 'max_steps: 8, save_steps: 2, resume_from_checkpoint: runs/job/checkpoint-2'
  same "$(spinctl plan job.yaml -o json | jq -c '[.start_step, .saves, .validation_rows.validation]')" '[2,3,10]'
  run_job job
  sed -i 's/max_steps: 8/max_steps: 10/' job.yaml
  same "$(spinctl plan job.yaml -o json | jq -c '[.start_step, .saves]')" '[8,1]'
}

test_only_a_trained_classifier_is_evaluated_and_its_template_kept() {
  cp -r "$tests/fixtures/families/bert/model" .
  echo '{{ messages }}' >model/chat_template.jinja
  { echo text,label; for label in a b c d e; do echo "row $label,$label"; done; } >rows.csv
  spec job 'resources: {cpus: 0.25}' 'train:' '  task: classification' '  model: {from: model, config: {label2id: null}}' \
    '  data: {train: rows.csv, validation: rows.csv}' '  args: {max_steps: 1, do_train: false}'
  exits 2 'this job has 5, so a random one would be evaluated' spinctl apply job.yaml
  sed -i 's/do_train: false/do_train: true/' job.yaml
  run_job job
  cmp {model,runs/job}/chat_template.jinja
  sed -i 's/do_train: true/do_train: false/' job.yaml
  run_job job --continue
}

# One job in two ways: plain, and as someone else's machine would have it.
test_paths_and_locales_change_nothing() {
  local folder='Mes données (1)' composed=résumé decomposed=$'re\xcc\x81sume\xcc\x81' locale
  localedef -i de_DE -f ISO-8859-1 ./de_DE || skip 'the package locales is missing'
  same "$(LOCPATH=$PWD LC_ALL=de_DE /usr/bin/printf '%.1f' 1)" 1,0
  { echo id,text; seq -f '%g,café crème' 12; } >rows.csv
  spec job 'resources: {cpus: 0.25, memory: 4GB}' 'time_limit: 90m' 'train:' \
    '  model: {config: {model_type: gpt2, n_layer: 1, n_head: 2, n_embd: 8, n_positions: 16, resid_pdrop: 0.25}}' \
    '  data: {train: rows.csv, text: text}' '  args: {max_steps: 3, logging_steps: 1, learning_rate: 0.0015}'
  run_job job

  mkdir "$folder"
  { printf '\xef\xbb\xbfAll rows\n\n'; sed "1s/text/$decomposed/; s/,\(.*\)/;\"\1\"/" rows.csv; } | sed 's/$/\r/' >"$folder/$decomposed 1.csv"
  { printf '\xef\xbb\xbf'; sed "s/rows.csv, text: text/'$composed 1.csv', text: $composed/; s/4GB/4G/; s/90m/1:30:00/" job.yaml; } |
    sed 's/$/\r/' >"$folder/tâche 1.yaml"
  for locale in de_DE C; do
    (
      export LOCPATH=$PWD LC_ALL=$locale SPIN_HOME="$PWD/home où $locale"
      { cat "$folder/tâche 1.yaml"; printf '  output_dir: résultats %s\r\n' "$locale"; } >"$folder/tâche 2.yaml"
      spinctl apply "$folder/tâche 2.yaml" --wait >/dev/null 2>&1
      sed -i 's/1:30:00/1h30m/' "$folder/tâche 2.yaml"
      exits 0 'job: unchanged' spinctl apply "$folder/tâche 2.yaml"
      same "$(status job .output_dir)" "$PWD/$folder/résultats $locale"
      has "$(spinctl metrics job -o csv)" ,0.0015,
      has "$(spinctl logs job)" 'lr 0.0015'
      cmp runs/job/model.safetensors "$folder/résultats $locale/model.safetensors"
      exits 0 'résultats' spinctl checkpoints job -o json
      spinctl export "$folder/résultats $locale/checkpoint-3" "modèle $locale" >/dev/null
      spinctl generate "modèle $locale" --prompt café --temperature 0.5 --max-new-tokens 2 --threads 1 >/dev/null
      exits 0 'are in' spin-agent train "$folder/tâche 2.yaml" --fresh
      cmp runs/job/model.safetensors "$folder/résultats $locale/model.safetensors"
    )
  done
}
