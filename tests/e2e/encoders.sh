# shellcheck shell=bash disable=SC2154
# RoBERTa, DistilBERT and ModernBERT: what their results hold, and `predict` with them.

families=$tests/fixtures/families

# classify NAME MODEL LINE...: one step on pairs.
classify() {
  spec "$1" 'resources: {cpus: 0.25}' 'train:' '  task: classification' "  model: {from: $2}" \
    "  data: {train: $families/validation.jsonl, text: text, text_pair: second, label: relation}" \
    '  args: {max_steps: 1, learning_rate: 0.01}' "${@:3}"
  run_job "$1"
}
predictions() {
  spinctl predict --threads 1 --device cpu "$1" "$families/validation.jsonl" --output said.jsonl "${@:2}" >/dev/null 2>&1
  jq -sc 'map(.probabilities[])' said.jsonl && rm said.jsonl
}
# alike LIST LIST: of ten rows' three probabilities.
alike() { same "$(jq -nc "[$1, $2] | transpose | [length, all(.[0] - .[1] | fabs < 1e-5)]")" '[30,true]'; }

test_a_roberta_adapter_has_the_whole_head_and_keeps_its_positions() {
  classify tuned "$families/roberta/model" '  lora: {r: 2}' '  tokenizer: {special_tokens: {pad_token: "[PAD]"}}'
  same "$(jq -c '[.target_modules, .modules_to_save]' runs/tuned/adapter_config.json)" '[["query","value"],["classifier"]]'
  spinctl export runs/tuned merged --merge >/dev/null
  same "$(jq .pad_token_id merged/config.json)" "$(jq .pad_token_id "$families/roberta/model/config.json")"
  alike "$(predictions runs/tuned)" "$(predictions merged --text text --text-pair second --batch-size 1)"
}

test_modernbert_predicts_in_batches_as_it_does_row_by_row() {
  classify tuned "$families/modernbert/model"
  alike "$(predictions runs/tuned)" "$(predictions runs/tuned --batch-size 1)"
}

test_distilbert_trains_on_pairs_from_a_vocab_txt() {
  cp -r "$families/distilbert/model" .
  jq -r '.model.vocab | to_entries | sort_by(.value)[].key' model/tokenizer.json >model/vocab.txt
  rm model/tokenizer.json
  echo '{"cls_token": "[START]", "sep_token": "[END]"}' >model/tokenizer_config.json
  alike "$(predictions model --text text --text-pair second)" \
    "$(predictions "$families/distilbert/model" --text text --text-pair second)"
  classify tuned model
  same "$(jq -c .model_input_names runs/tuned/tokenizer_config.json)" '["input_ids","attention_mask"]'
  same "$(jq -r .model.type runs/tuned/tokenizer.json)" WordPiece
}
