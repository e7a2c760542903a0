# shellcheck shell=bash disable=SC2154
# Decoders as they are published.

gemma=$tests/fixtures/families/gemma3/model

# with_vision_tower FOLDER PREFIX: Gemma 3 as its larger models are stored, with PREFIX in place of `model.`.
with_vision_tower() {
  local weights=$gemma/model.safetensors length header
  mkdir "$1"
  cp "$gemma/tokenizer.json" "$1"
  jq '{model_type: "gemma3", eos_token_id: [1, 3], text_config: ., vision_config: {}}' "$gemma/config.json" >"$1/config.json"
  length=$(($(od -An -N8 -tu8 "$weights")))
  header=$(head -c $((8 + length)) "$weights" | tail -c "$length" | jq -c --arg prefix "$2" '
    ([.[].data_offsets[1]?] | max) as $last | with_entries(.key |= sub("^model\\."; $prefix))
    + {"vision_tower.bias": {dtype: "F32", shape: [1], data_offsets: [$last, $last + 4]}}')
  {
    printf '\0\040\0\0\0\0\0\0%-8192s' "$header"
    tail -c +$((9 + length)) "$weights"
    head -c 4 /dev/zero
  } >"$1/model.safetensors"
}

test_takes_the_language_model_of_gemma() {
  local options=(--threads 1 --prompt 'a gang joins' --max-new-tokens 9 --repetition-penalty 3 -o json) expected
  expected=$(spinctl generate "$gemma" "${options[@]}" | jq -c .ids)
  with_vision_tower published language_model.model.
  with_vision_tower renamed model.language_model.
  same "$(spinctl generate published "${options[@]}" | jq -c .ids)" "$expected"
  same "$(spinctl generate renamed "${options[@]}" | jq -c .ids)" "$expected"

  echo 'the gang saves' >train.txt
  spec whole 'resources: {cpus: 0.25}' 'train:' '  model: {from: published}' '  data: {train: train.txt}' '  args: {max_steps: 1}'
  exits 0 'no use for 1 of the stored tensors, such as "vision_tower.bias"' spinctl plan whole.yaml
  run_job whole
  same "$(jq -c '[.model_type, .architectures, .eos_token_id]' runs/whole/config.json)" '["gemma3_text",["Gemma3ForCausalLM"],[1,3]]'

  spec adapted 'resources: {cpus: 0.25}' 'train:' '  model: {from: published}' '  data: {train: train.txt}' '  lora: {r: 2}'
  exits 2 'has a vision tower' spinctl plan adapted.yaml
  spinctl export published text
  same "$(spinctl generate text "${options[@]}" | jq -c .ids)" "$expected"
  sed -i 's/from: published/from: text/' adapted.yaml
  spinctl plan adapted.yaml
}

# With such rows and heads, 14 more threads take about 500 MB.
test_estimate_counts_the_workspace_of_each_thread() {
  local cpus bytes=()
  head -c 9000 /dev/zero | tr '\0' a >train.txt
  for cpus in 2 16; do
    spec long "resources: {cpus: $cpus}" 'train:' '  data: {train: train.txt, max_length: 8192}' \
      '  model: {config: {model_type: gemma3_text, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1}}'
    bytes+=("$(spinctl plan long.yaml -o json | jq .memory_per_rank_bytes)")
  done
  same "$(jq -n "${bytes[1]} - ${bytes[0]} | . > 4.9e8 and . < 5.5e8")" true
}
