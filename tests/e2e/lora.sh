# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# Adapters: training, editing, exporting and merging them.

# shellcheck source=tests/e2e/lib/standalone.sh
source "$tests/e2e/lib/standalone.sh"

# tuning NAME MODEL LORA ARGS
tuning() {
  [[ -e base ]] || cp -r "$tests/fixtures/gpt2/model" base
  spec "$1" 'ranks: 2' 'resources: {cpus: 0.25}' 'train:' "  model: {$2}" '  tokenizer: {from: bytes}' \
    "  data: {train: $tests/fixtures/gpt2/train.txt}" "  lora: {<<: {r: 2, lora_dropout: 0.1}, ${3:-}}" \
    "  args: {<<: {max_steps: 2, learning_rate: 0.01, lr_scheduler_type: constant}, ${4:-}}"
}

change_base() { printf 'abcd' | dd of=base/model.safetensors bs=1 seek=9000 conv=notrunc status=none; }

test_edits_and_a_changed_base() {
  local model='from: base, load_in_8bit: true' plan headers part
  tuning job "$model"
  plan=$(spinctl plan job.yaml -o json)
  same "$(jq .trainable_parameters <<<"$plan")" $((2 * 2 * (32 + 96)))
  run_job job
  same "$(cd runs/job && echo *.*)" \
    'adapter_config.json adapter_model.safetensors base_model.json generation_config.json metrics.jsonl run.yaml tokenizer.json tokenizer_config.json'
  # The estimate leaves out only the manifest, the spec and the parts' headers.
  headers=$(cat runs/job/checkpoint-2/{manifest.json,run.yaml} | wc -c)
  for part in runs/job/checkpoint-2/part-*; do headers=$((headers + 8 + $(od -An -N8 -tu8 "$part"))); done
  same "$(($(cat runs/job/checkpoint-2/* | wc -c) - headers))" "$(jq .checkpoint_bytes <<<"$plan")"
  exits 0 unchanged spinctl apply job.yaml

  tuning job "$model" 'r: 3'
  exits 2 'changing lora.r makes it another experiment; --fresh' spinctl apply job.yaml --continue
  tuning job "$model" 'target_modules: [c_fc]'
  exits 2 'the modules that lora trains' spinctl apply job.yaml --continue
  tuning job "$model" 'lora_alpha: 4'
  exits 2 'changing lora.lora_alpha makes it another experiment; --continue' spinctl apply job.yaml
  tuning job "$model" 'init_lora_weights: gaussian'
  exits 2 'changing lora.init_lora_weights makes it another experiment' spinctl apply job.yaml
  tuning job 'from: base'
  exits 2 'changing model.load_in_8bit makes it another experiment; --continue' spinctl apply job.yaml
  sed -i '/lora:/d' job.yaml
  exits 2 'changing lora makes it another experiment; --fresh' spinctl apply job.yaml --continue

  tuning job "$model" 'target_modules: .*c_attn, lora_alpha: 8' 'max_steps: 4'
  run_job job
  same "$(status job '[.resumed_from_step, .step]')" '[2,4]'

  change_base
  exits 2 'the pretrained weights' spinctl apply job.yaml --continue
  spinctl delete job
  exits 2 'differs in the pretrained weights' spinctl apply job.yaml --continue
  tuning other "$model" '' 'max_steps: 6, resume_from_checkpoint: runs/job/checkpoint-4'
  exits 2 "differs in its adapter's shape or base" spinctl apply other.yaml
  tuning other 'adapter: runs/job'
  exits 2 'are not those that it was trained on' spinctl apply other.yaml
}

test_the_seed_of_a_random_base_is_part_of_the_model() {
  tuning job 'from: base, init: random'
  run_job job
  tuning job 'from: base, init: random' '' 'seed: 1, max_steps: 4'
  exits 2 'args.seed, which drew the frozen weights' spinctl apply job.yaml --continue
}

test_export_and_merge() {
  tuning job 'from: base'
  run_job job
  spinctl export runs/job/checkpoint-2 adapter
  cmp adapter/adapter_model.safetensors runs/job/adapter_model.safetensors
  exits 2 'holds a model already' spinctl export runs/job/checkpoint-2 adapter

  spinctl export runs/job/checkpoint-2 merged --merge
  same "$(cd merged && echo [[:lower:]]*)" 'config.json generation_config.json model.safetensors run.yaml tokenizer.json tokenizer_config.json'
  exits 2 'holds no adapter' spinctl export merged again --merge
  mv base moved
  exits 2 '--base says where it is' spinctl export adapter again --merge
  spinctl export adapter again --merge --base moved
  cmp again/model.safetensors merged/model.safetensors
  mv moved base
  change_base
  exits 2 'are not those that' spinctl export adapter third --merge
  exits 0 'was trained on other weights' spinctl export adapter third --merge --base base
}

# Its base is only a seed, so this also holds every release to drawing the same weights.
test_a_stored_adapter_goes_on() {
  local lora='    lora: {r: 2}' args='learning_rate: 0.1, lr_scheduler_type: constant' loss
  mkdir runs
  cp -r "$tests/fixtures/run-format-2" runs/job
  loss=$(jq -s 'map(.eval_loss // empty)[-1]' runs/job/metrics.jsonl)
  MODEL='n_embd: 4, initializer_range: 0.5' training job 1 "$args, max_steps: 4"
  echo "$lora" >>job.yaml
  spec check 'train:' '  model: {adapter: runs/job}' '  data: {validation: valid.txt}' '  args: {do_train: false}'
  run_job check
  same "$(history check | jq ".[-1].eval_loss / $loss - 1 | fabs < 1e-5")" true
  run_job job
  same "$(status job '[.resumed_from_step, .step]')" '[2,4]'
}

# Transformers writes "no limit" as 1e30 in full.
test_files_may_hold_the_numbers_that_python_writes() {
  local odd='"model_max_length": 1000000000000000019884624838656, "a": [NaN, Infinity, -Infinity]' file
  training plain 1 'max_steps: 1'
  run_job plain
  mv runs/plain base
  echo '{"top_k": 3}' >base/generation_config.json
  for file in base/{config,generation_config,tokenizer_config}.json; do sed -i "0,/{/s//{$odd, /" "$file"; done
  spec job 'train:' '  model: {from: base}' '  tokenizer: {special_tokens: {pad_token: <pad>}}' '  lora: {r: 1}' \
    "  data: {train: $tests/fixtures/gpt2/train.txt, max_length: 8}" '  args: {max_steps: 1}'
  run_job job
  same "$(jq .model_max_length runs/job/tokenizer_config.json)" null
  spinctl export runs/job merged --merge
  spinctl generate merged --prompt a --max-new-tokens 1
  echo '{"repetition_penalty": Infinity}' >merged/generation_config.json
  exits 2 'repetition_penalty must be' spinctl generate merged --prompt a
}

# copy_family NAME: a model and PEFT's adapter of it, in ./model and ./adapter.
copy_family() {
  rm -rf model adapter
  cp -r "$tests/fixtures/families/$1"/{model,adapter} .
  configure_adapter '.base_model_name_or_path = "./model"'
}

configure_adapter() {
  jq "$1" adapter/adapter_config.json >edited.json
  mv edited.json adapter/adapter_config.json
}

test_no_weight_is_left_to_chance() {
  local data="data: {train: $tests/fixtures/families/train.jsonl, text: text"
  copy_family llama
  echo '{{ messages }}' >model/chat_template.jinja
  spinctl export adapter merged --merge
  cmp {model,merged}/chat_template.jinja
  configure_adapter '.modules_to_save = ["post_attention_layernorm"]'
  exits 2 'though the modules_to_save' spinctl export adapter again --merge
  spec job "train: {model: {adapter: adapter, from: model}, $data}}"
  exits 2 'though the modules_to_save' spinctl plan job.yaml

  copy_family bert
  LC_ALL=C sed -i 's/"classifier\./"predictors./g' model/model.safetensors
  spec job "train: {task: classification, model: {adapter: adapter, from: model}, $data, label: relation}}"
  lacks "$(spinctl plan job.yaml 2>&1)" 'starts at random'
  exits 0 'no use for 2 of the stored tensors' spinctl generate adapter --prompt a --threads 1
  LC_ALL=C sed -i 's/pooler\./puller./g' model/model.safetensors
  exits 2 'has no "bert.pooler.dense' spinctl export adapter again --merge
  [[ ! -e again ]]
}

test_other_models_files_are_left_alone() {
  local file
  copy_family llama
  for file in tokenizer.json generation_config.json pytorch_model.bin model.safetensors.index.json; do
    mkdir "has-$file"
    touch "has-$file/$file"
    exits 2 'already; name a new folder' spinctl export adapter "has-$file" --merge
    exits 2 'already; name a new folder' spinctl export "$tests/fixtures/run-format-2/checkpoint-2" "has-$file"
  done
  tuning job 'from: base' '' "output_dir: has-$file"
  exits 2 'holds a model' spinctl apply job.yaml
  tuning job 'from: base' '' 'output_dir: base'
  exits 2 'the base of its adapter' spinctl apply job.yaml --fresh
  exits 2 'it holds an adapter' spinctl export adapter merged --merge --base adapter
}

test_a_moved_base_keeps_what_the_adapter_was_trained_with() {
  tuning job 'from: base, config: {resid_pdrop: 0.5}'
  echo '{"eos_token_id": 256}' >base/generation_config.json
  sed -i 's/{from: bytes}/{from: bytes, special_tokens: {eos_token: <end>}}/' job.yaml
  run_job job
  mv base moved
  tuning next 'adapter: runs/job, from: moved'
  sed -i '/tokenizer:/d' next.yaml
  run_job next
  same "$(jq .config.resid_pdrop runs/next/base_model.json)" 0.5
  same "$(jq .config runs/next/base_model.json)" "$(jq .config runs/job/base_model.json)"
  same "$(jq .eos_token_id runs/next/generation_config.json)" 257
  tuning next 'adapter: runs/job, init: random'
  exits 2 'leave model.init out' spinctl plan next.yaml
}

# The same job is undisturbed without a controller. It runs until it is given an end, so the kill is never late.
test_a_rank_killed_on_an_ssh_node_leaves_no_trace() {
  local name end
  cp -r "$tests/fixtures/families/llama"/{model,adapter} .
  for name in job undisturbed; do
    spec "$name" 'ranks: 2' 'resources: {cpus: 0.25}' 'train:' \
      '  model: {from: model, adapter: adapter, load_in_8bit: true}' '  lora: {lora_dropout: 0.2}' \
      "  data: {train: $tests/fixtures/families/train.jsonl, text: text, max_length: 8}" \
      '  deepspeed: {zero_optimization: {stage: 3}}' \
      '  args: {<<: {per_device_train_batch_size: 1, lr_scheduler_type: constant}, max_steps: 1000000,' \
      '    save_steps: 7, save_total_limit: 2}'
  done
  start_sshd
  node a ''
  spinctl apply a.yaml job.yaml
  await job '.latest_checkpoint.step > 0 and .phase == "Running" and all(.ranks[]; .pid)'
  kill -KILL "$(status job '.ranks[1].pid')"
  await job '.attempt == 2 and .phase == "Running" and .resumed_from_step > 0'
  spinctl suspend job
  await job '.phase == "Suspended"'
  end=$(($(latest_step job) + 3))
  end_at job "$end"
  end_at undisturbed "$end"
  spinctl apply job.yaml
  spinctl resume job
  succeeds job

  launch srun 2 undisturbed
  ends_with 0 0
  cmp runs/{job,undisturbed}/adapter_model.safetensors
}
