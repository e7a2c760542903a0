# shellcheck shell=bash
# What `plan` shows of a job's rows, and the rows that it refuses.

gpt2='model: {config: {model_type: gpt2, n_layer: 1, n_head: 2, n_embd: 16, n_positions: 64}}'

# job TRAIN_LINE...: writes job.yaml.
job() { spec job 'train:' "${@/#/  }"; }
examples() { spinctl plan job.yaml --show "$1" -o json | jq -c ".examples | $2"; }

test_an_answer_is_shown_apart_from_its_prompt() {
  printf '%s\n' '{"q": "é?\n", "a": "a\tb\u001b[2J"}' '{"q": "x", "a": "y"}' >rows.jsonl
  job "$gpt2" 'data: {train: rows.jsonl, text: q, target: "{a}<|endoftext|>"}'
  same "$(examples 1 'map(.text, .scored_text)')" '["é?\na\tb\u001b[2J<|endoftext|>",["a\tb\u001b[2J<|endoftext|>"]]'
  same "$(examples 9 '.[1:] | map(.ids, .scored)')" '[[120,121,256],[false,true,true]]'
  same "$(spinctl plan job.yaml --show 1 | sed -n '/Row 1/,$p')" '  Row 1      12 tokens, 8 scored
             é?\n
             [[a\tb\u001b[2J<|endoftext|>]]'
  env -u NO_COLOR TERM=xterm script -qec 'spinctl plan job.yaml --show 2' screen >/dev/null
  has "$(<screen)" $'x\033[32my<|endoftext|>\033[0m'
  same "$(spinctl plan job.yaml -o json | jq 'has("examples")')" false
  exits 2 'takes a number of rows' spinctl plan job.yaml --show -1
}

test_every_task_is_shown() {
  printf 'q,a,label\nab,c,yes\nd,e,no\n' >rows.csv
  job 'task: seq2seq' 'model: {config: {model_type: t5, num_layers: 1, d_model: 4, decoder_start_token_id: 0}}' \
    'data: {train: rows.csv, text: q, target: a}'
  same "$(examples 1 'map(.scored, .encoder_tokens)')" '[[false,false,true],2]'
  has "$(spinctl plan job.yaml --show 1)" $'  Encoder    ab\n  Decoder    [[c]]'
  job 'task: classification' 'model: {config: {model_type: bert, num_hidden_layers: 1, hidden_size: 12}}' \
    'data: {validation: rows.csv, text: q}' 'args: {do_train: false}'
  same "$(examples 2 'map(.text, .label)')" '["ab","yes","d","no"]'
  has "$(spinctl plan job.yaml --show 1)" $'in the set "validation"\n             ab\n  Label      [[yes]]'
}

test_a_span_keeps_its_spaces_and_packed_examples_come_one_by_one() {
  printf %s '{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}' \
    '{% if add_generation_prompt %}assistant:{% endif %}' >chat.jinja
  jq -nc '" é ", "b" | {messages: [{role: "user", content: "q"}, {role: "assistant", content: .}] | (. + .)}' >rows.jsonl
  job "${gpt2/64/256}" 'data: {train: rows.jsonl, chat_template: chat.jinja, packing: true}'
  same "$(examples 2 'map(.row, .scored_text)')" \
    '[0,[" é <|endoftext|>"," é <|endoftext|>"],0,["b<|endoftext|>","b<|endoftext|>"]]'
}

# long_job TOKENS DATA [SPEC_LINE]: line 7 has that many tokens, and the others have few.
long_job() {
  jq -nc --argjson n "$1" 'range(200) | {q: "b", a: ("a" * (if . == 6 then $n - 2 else 20 end))}' >rows.jsonl
  spec job "${@:3}" 'train:' \
    '  model: {config: {model_type: llama, num_hidden_layers: 2, hidden_size: 64, num_attention_heads: 2,' \
    "    intermediate_size: ${WIDTH:-256}, max_position_embeddings: 10000000}}" \
    "  data: {train: rows.jsonl, text: q, target: a, $2}"
}

test_an_outlier_is_refused_by_its_line() {
  local verb advice
  long_job 100000 '' 'resources: {memory: 500M}'
  for verb in plan apply; do
    exits 2 'rows.jsonl:7 (100000 tokens) would not fit in memory: a rank would need' spinctl $verb job.yaml
  done
  advice=$(spinctl plan job.yaml 2>&1 | grep -o 'more than [0-9]* tokens, or set "max_length: [0-9]*"' | grep -o '[0-9]*' | xargs || true)
  long_job 100000 "max_length: ${advice#* }" 'resources: {memory: 500M}'
  same "$(spinctl plan job.yaml -o json | jq '.memory_per_rank_bytes | . > 4e8 and . <= 5e8')" true
  long_job "${advice% *}" '' 'resources: {memory: 500M}'
  same "$(spinctl plan job.yaml -o json | jq -c '[.rows, .rows_truncated, .memory_per_rank_bytes <= 5e8]')" '[200,0,true]'
  long_job $((${advice% *} + 1)) '' 'resources: {memory: 500M}'
  exits 2 'resources.memory is 500.0' spinctl plan job.yaml
}

test_the_nodes_limit_an_outlier_too() {
  WIDTH=16384 long_job 9999999 ''
  exits 2 'the nodes can give it' spinctl plan job.yaml
  same "$(controller_pid)" ''
  printf '%s\n' 'apiVersion: spin/v1' 'kind: Node' 'metadata: {name: small}' 'spec: {resources: {memory: 400M}}' >node.yaml
  spinctl apply node.yaml
  long_job 100000 ''
  exits 2 'the nodes can give it 400.0' spinctl apply job.yaml
  spinctl shutdown
  exits 2 'the nodes can give it 400.0' spinctl plan job.yaml
}

test_an_outlier_is_refused_when_it_is_read_later_or_without_a_controller() {
  WIDTH=16384 long_job 9999999 ''
  exits 2 'rows.jsonl:7 (9999999 tokens) would not fit in memory' spin-agent train job.yaml
  # Only one rank meets the row, so its neighbours on the machine do not lower the limit.
  RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=2 exits 2 "$(spin-agent train job.yaml 2>&1 | grep -o 'can give it [0-9.]*' || true)" \
    spin-agent train job.yaml

  printf '%s\n' 'apiVersion: spin/v1' 'kind: Node' 'metadata: {name: small}' 'spec: {resources: {memory: 400M}}' >node.yaml
  shell_job make "cp $PWD/rows.jsonl \$SPIN_OUTPUT_DIR"
  long_job 100000 '' 'after: [make]'
  sed -i 's|rows.jsonl|runs/make/&|' job.yaml
  spinctl apply node.yaml make.yaml job.yaml
  await job '.phase == "Failed"'
  has "$(spinctl status job)" 'rows.jsonl:7 (100000 tokens) would not fit in memory'
}
