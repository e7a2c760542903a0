# shellcheck shell=bash
# shellcheck disable=SC2154 # scratch is set by the runner
# Every starter of `init` runs as it is written. A folder wins over an id on the Hub, so tiny models stand in there.

export HF_HOME=$scratch/huggingface HF_HUB_OFFLINE=1

decoder='hidden_size: 64, intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 2, num_key_value_heads: 1, head_dim: 16, initializer_range: 0.1'
declare -A stand_ins=(
  [HuggingFaceTB/SmolLM2-135M]="causal_lm model_type: llama, $decoder"
  [HuggingFaceTB/SmolLM2-135M-Instruct]="causal_lm model_type: llama, $decoder"
  [Qwen/Qwen3-0.6B]="causal_lm model_type: qwen3, $decoder"
  [google-t5/t5-small]='seq2seq model_type: t5, d_model: 16, d_ff: 16, d_kv: 8, num_heads: 2, num_layers: 1'
  [answerdotai/ModernBERT-base]='classification model_type: modernbert, hidden_size: 32, intermediate_size: 32, num_hidden_layers: 1, num_attention_heads: 2, pad_token_id: 256'
)

make_stand_in() {
  local task config columns=''
  [[ ! -e $1 ]] || return 0
  read -r task config <<<"${stand_ins[$1]:?no stand-in for the model of this starter}"
  [[ $task != seq2seq ]] || columns=', target: label'
  printf 'text,label\nfirst,negative\nsecond,positive\n' >seed.csv
  spec seed "output_dir: seeds/$1" 'resources: {cpus: 1}' 'train:' "  task: $task" "  model: {config: {$config}}" \
    "  data: {train: seed.csv$columns}" '  args: {max_steps: 1}'
  spin-agent train seed.yaml >/dev/null
  mkdir -p "$1"
  cp "seeds/$1"/{config.json,model.safetensors,tokenizer*.json} "$1"
  echo '{% for m in messages %}{{ m.role[0] }}{{ m.content }}<|endoftext|>{% endfor %}{{ "a" if add_generation_prompt }}' \
    >"$1/chat_template.jinja"
}

learns() {
  local model
  model=$(sed -n 's/^      from: //p' "$1.yaml")
  [[ -z $model ]] || make_stand_in "$model"
  run_job "$1"
  compgen -G "runs/$1/*model.safetensors"
  compgen -G "runs/$1/tensorboard/*/events.out.tfevents.*"
  same "$1 $(spinctl metrics "$1" -o json | jq 'map(.eval_loss // empty) | length > 2 and last < first')" "$1 true"
}

test_every_starter_runs() {
  local workload
  # Tiny models only lose by a second thread, on a busy machine. The node's starter comes last, and edits this Node.
  echo '{apiVersion: spin/v1, kind: Node, metadata: {name: node}, spec: {resources: {cpus: 1}}}' | spinctl apply -
  for workload in $(spinctl init --list | awk 'NR > 1 { print $1 }'); do
    spinctl init "$workload" >/dev/null
    if grep -q '^  train:' "$workload.yaml"; then
      learns "$workload"
    elif [[ $workload == command ]]; then
      run_job command
      same "$(cat runs/command/rank-1)" 'hello from rank 1 of 2'
    else
      same "$workload" node
      spinctl apply node.yaml
      node_is node Ready
    fi
  done
  same "$(spinctl metrics dpo -o json | jq 'map(.["eval_rewards/accuracies"] // empty) | last > 0.5')" true
}

test_a_refused_model_is_told_to_run_as_a_command() {
  local config way='run it as a "command": see "A model that the engine refuses" in '
  echo text >train.txt
  mkdir model
  spec job 'train: {model: {from: model}, data: {train: train.txt}}'
  # None has a tokenizer, which must not hide the cause.
  for config in '"qwen3_moe"' '"gemma3", "vision_config": {}' '"llama", "auto_map": {"AutoModel": "own.Model"}' \
    '"llama", "quantization_config": {"quant_method": "awq"}' '"llama", "rope_scaling": {"rope_type": "other"}' \
    '"bert", "hidden_size": 4096, "num_attention_heads": 1' '"modernbert", "rope_scaling": {"rope_type": "linear"}'; do
    echo "{\"model_type\": $config}" >model/config.json
    exits 2 "$way" spinctl plan job.yaml
  done
  grep -qx '## A model that the engine refuses' "$(spinctl plan job.yaml 2>&1 | grep -o '[^ ]*commands.md' || true)"
  echo '{"model_type": "llama"}' >model/config.json
  lacks "$(spinctl plan job.yaml 2>&1 || true)" command

  # A mistake in the spec is none of the model's, even where the spec mends what is refused.
  echo '{"model_type": "llama", "auto_map": {"AutoModel": "own.Model"}}' >model/config.json
  spec job 'train: {model: {from: model, config: {auto_map: null, hidden_act: sliu}}, tokenizer: {from: bytes}, data: {train: train.txt}}'
  exits 2 'hidden_act "sliu"' spinctl plan job.yaml
  lacks "$(spinctl plan job.yaml 2>&1 || true)" command
  spec job 'train: {model: {config: {model_type: mixtral}}, data: {train: train.txt}}'
  exits 2 "$way" spinctl plan job.yaml
}
