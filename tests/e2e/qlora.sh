# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# Adapters on a base in 4 bits: their settings, and that all that uses one gets the base that it was trained on.

families=$tests/fixtures/families

# qlora NAME MODEL [ARGS]
qlora() {
  spec "$1" 'resources: {cpus: 0.25}' 'train:' "  model: {$2}" '  lora: {r: 2}' '  task: classification' \
    "  data: {train: $families/validation.jsonl, validation: $families/validation.jsonl, text: second, label: relation}" \
    "  args: {<<: {max_steps: 2, learning_rate: 0.01}, ${3:-}}"
}

probabilities() { spinctl generate --threads 1 -o json --prompt 'the gang saves a step' "$@" | jq -c '[.probabilities[]]'; }
# agree A B: whether two lists of probabilities are the same but for rounding.
agree() { jq -n "[$1, $2] | transpose | map(.[0] - .[1] | fabs) | max < 1e-5"; }

test_what_is_shipped_is_what_was_trained() {
  local trained stored
  qlora job "from: $families/bert/model, load_in_4bit: true"
  exits 0 '4 bits' spinctl plan job.yaml
  run_job job
  same "$(jq -c '[.format, .quantization]' runs/job/base_model.json)" '[2,"nf4_double_quant"]'
  has "$(<runs/job/run.yaml)" 'load_in_4bit: true'

  trained=$(probabilities runs/job)
  stored=$(probabilities runs/job --unquantized)
  same "$(agree "$trained" "$stored")" false
  same "$(probabilities runs/job/checkpoint-2 --load-in-4bit)" "$trained"
  spinctl export runs/job merged --merge
  same "$(agree "$(probabilities merged)" "$trained")" true
  spinctl export runs/job on-stored --merge --unquantized
  same "$(agree "$(probabilities on-stored)" "$stored")" true
  exits 2 '--unquantized goes with --merge' spinctl export runs/job none --unquantized
  exits 2 'exclude each other' spinctl generate runs/job --prompt a --load-in-4bit --load-in-8bit

  qlora again 'adapter: runs/job'
  exits 0 'was trained on 4-bit weights, so it gets them again' spinctl plan again.yaml

  qlora job "from: $families/bert/model, load_in_4bit: true, bnb_4bit_quant_type: nf4, bnb_4bit_use_double_quant: true,
    bnb_4bit_compute_dtype: float32, bnb_4bit_quant_storage: uint8, llm_int8_skip_modules: null"
  exits 0 unchanged spinctl apply job.yaml
  qlora job "from: $families/bert/model, load_in_4bit: true, bnb_4bit_use_double_quant: false"
  exits 2 'changing model.bnb_4bit_use_double_quant makes it another experiment; --continue' spinctl apply job.yaml
  qlora job "from: $families/bert/model"
  exits 2 'changing model.load_in_4bit makes it another experiment; --continue' spinctl apply job.yaml
}

# The sample's run ended with this loss. The stored weights and double quantization each move it by over 2e-5.
test_a_base_record_of_format_2_opens() {
  spec job 'resources: {cpus: 0.25}' 'train:' '  tokenizer: {from: bytes}' '  args: {do_train: false}' \
    "  model: {adapter: $tests/fixtures/adapter-in-4-bits, from: $tests/fixtures/gpt2/model}" \
    "  data: {validation: $tests/fixtures/gpt2/validation.txt}"
  run_job job
  same "$(history job | jq '.[0].eval_loss / 5.32637463878322 - 1 | fabs < 5e-6')" true
}

# refused MODEL WORDS [ARGS]
refused() {
  qlora job "from: $families/bert/model, $1" "${3:-}"
  exits 2 "$2" spinctl plan job.yaml
}

test_settings_are_honoured_or_refused() {
  refused 'load_in_4bit: true, load_in_8bit: true' 'give this or load_in_8bit'
  refused 'load_in_4bit: true, bnb_4bit_quant_type: fp4' 'it can be nf4'
  refused 'load_in_4bit: true, bnb_4bit_compute_dtype: torch.bfloat16' 'set bf16: true' 'fp16: true'
  refused 'load_in_4bit: true, llm_int8_skip_modules: [pooler]' llm_int8_skip_modules
  refused 'bnb_4bit_use_double_quant: true' 'bnb_4bit_use_double_quant goes with load_in_4bit: true'
  refused 'quantization_config: {load_in_4bit: true}' 'its place is train.model.load_in_4bit'
  refused 'config: {quantization_config: {quant_method: bitsandbytes}}' 'as it was before quantizing'

  qlora job "from: $families/bert/model, load_in_4bit: yes, bnb_4bit_compute_dtype: bfloat16"
  echo '    deepspeed: {bf16: {enabled: true}}' >>job.yaml
  exits 0 'computed in bf16' spinctl plan job.yaml
  sed -i '/lora:/d' job.yaml
  exits 2 'weights in 4 bits cannot be trained; add train.lora' spinctl plan job.yaml
}
