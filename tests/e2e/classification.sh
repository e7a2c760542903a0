# shellcheck shell=bash disable=SC2016,SC2154
# Scores, sets of labels and heads on decoders, as a user meets them. tests/unit/trainer/heads.c checks the numbers.

bert='model: {config: {model_type: bert, num_hidden_layers: 1, hidden_size: 12, intermediate_size: 12}}'
llama='model: {config: {model_type: llama, num_hidden_layers: 1, num_attention_heads: 2, hidden_size: 16, intermediate_size: 16}}'

# job TRAIN_LINE...: writes job.yaml.
job() { spec job 'resources: {cpus: 0.25}' 'train:' '  task: classification' "${@/#/  }"; }
# labelled LABEL...: writes rows.jsonl.
labelled() { printf '{"text": "a", "label": %s}\n' "$@" >rows.jsonl; }
# read_as EXPECTED TRAIN_LINE...: the labels' names, and then the rows' labels.
read_as() {
  job "$bert" "${@:2}"
  same "$(spinctl plan job.yaml --show 9 -o json | jq -r '[(.labels | join(" ")), .examples[].label] | join("/")')" "$1"
}
refused() {
  job "$bert" "${@:2}"
  exits 2 "$1" spinctl plan job.yaml
}
predict() { spinctl predict --threads 1 --device cpu "$@"; }

test_the_labels_show_the_problem_type() {
  local rows='data: {train: rows.jsonl}' table='data: {train: rows.csv}' several='problem_type: multi_label_classification'
  labelled 5.0 '"3.8"' -1 0 && read_as 'LABEL_0/5/3.8/-1/0' "$rows"
  has "$(spinctl plan job.yaml)" 'regression, with 1 output'
  labelled '["joy", "fear"]' '[]' '["joy"]' && read_as 'fear joy/fear, joy//joy' "$rows"
  same "$(spinctl plan job.yaml -o json | jq -c .label_rows)" '[1,2]'
  labelled '[10, 2]' '[0]' && read_as '0 2 10/2, 10/0' "$rows"
  labelled '[0, 1]' '[true, true]' && read_as 'LABEL_0 LABEL_1/1/0, 1' "$rows"
  labelled '[1.5, -2]' '[0, 4]' && read_as 'LABEL_0 LABEL_1/1.5, -2/0, 4' "$rows"
  labelled 1 5 && read_as '1 5/1/5' "$rows" && read_as 'LABEL_0/1/5' "$rows" 'problem_type: regression'

  printf '%s\n' text,label "a,\"['joy', \"\"it's\"\"]\"" "b,['joy']" >rows.csv
  read_as "it's joy/it's, joy/joy" "$table" "$several"
  job "$bert" "$table"
  exits 0 'if it is a list of labels, set train.problem_type' spinctl plan job.yaml
  printf '%s\n' text,label 'a,good news|b' 'b,b; c' >rows.csv && read_as 'b c good news/b, good news/b, c' "$table" "$several"
  printf '%s\n' text,label 'a,[0. 1. 1.]' >rows.csv && read_as 'LABEL_0 LABEL_1 LABEL_2/1, 2' "$table" "$several"
  printf '%s\n' text,rude,kind a,0,1 b,0.25,0 >rows.csv
  read_as 'rude kind/kind/rude (0.25)' 'data: {train: rows.csv, label: "[{rude}, {kind}]"}' "$several"
}

test_labels_in_doubt_are_refused_with_their_place() {
  local rows='data: {train: rows.jsonl}'
  labelled '[3, 4]' '[2, 2]' && refused 'rows.jsonl:1: the label [3,4] could be scores or the ids of labels' "$rows"
  refused 'rows.jsonl:2: the id 2 comes twice' "$rows" 'problem_type: multi_label_classification'
  labelled '[0.5, 1]' && refused 'could be scores or the probabilities' "$rows"
  labelled 0.5 NaN && refused 'rows.jsonl:2: the label is NaN, null or absent' "$rows"
  labelled 0.5 1.5 '"nan"' && refused 'rows.jsonl:3: the label "nan" is not a finite number' "$rows"
  labelled '"3,8"' && refused 'the label "3,8" is not a finite number' "$rows" 'problem_type: regression'
  job "$bert" "$rows"
  labelled '"3,8"' '"4,1"' && exits 0 'write a score with a decimal point' spinctl plan job.yaml
  labelled 0.5 1.5 '"(1.5)"' && refused 'the label "(1.5)" is not a finite number' "$rows"
  labelled '[1.5, 2]' '[1.5]' && refused 'rows.jsonl:2: the row has 1 value, but' "$rows"
  labelled {1..15} {1..15} 0.5 && refused 'rows.jsonl:31: the label 0.5 is not a whole number' "$rows"
  labelled 0.5 1.5
  refused 'regression has only these metrics' 'data: {train: rows.jsonl, validation: rows.jsonl}' 'args: {metric_for_best_model: f1}'
  refused 'train a head on a decoder' 'data: {train: rows.jsonl, chosen: text}'
  spec job 'train: {problem_type: regression, model: {config: {}}, data: {train: rows.jsonl}}'
  exits 2 'this goes with "task: classification"' spinctl plan job.yaml
}

test_a_decoder_learns_scores_of_conversations() {
  printf %s '{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}?{% endif %}' >chat.jinja
  jq -nc '(["a", 0.5], ["b", 2], ["c", -1.5]) | {messages: [{role: "user", content: "hi"}, {role: "assistant", content: .[0]}], label: .[1]}' >rows.jsonl
  job "$llama" 'data: {train: rows.jsonl, validation: rows.jsonl, chat_template: chat.jinja}' \
    'args: {max_steps: 60, learning_rate: 1e-2, eval_steps: 20, load_best_model_at_end: true, metric_for_best_model: mse}'
  run_job job
  same "$(jq -c '[.architectures[0], .problem_type, .num_labels, .pad_token_id]' runs/job/config.json)" \
    '["LlamaForSequenceClassification","regression",1,256]'
  same "$(jq -r .pad_token runs/job/tokenizer_config.json)" '<|endoftext|>'
  has "$(spinctl metrics job)" 'Spearman 1.0000'
  local best
  best=$(spinctl metrics job -o json | jq 'map(.eval_mse | numbers) | min')
  same "$(predict runs/job rows.jsonl -o json | jq -c "[.mse < 0.01, (.mse - $best | fabs) < 1e-6, .spearman, .predictions[0].reference]")" \
    '[true,true,1,0.5]'
}

test_sets_of_labels_are_predicted() {
  printf '%s\n' '{"text": "a", "label": ["x", "y"]}' '{"text": "b", "label": []}' '{"text": "c", "label": ["y"]}' >rows.jsonl
  job "$llama" 'data: {train: rows.jsonl, validation: rows.jsonl}' 'args: {max_steps: 40, learning_rate: 1e-2, metric_for_best_model: eval_f1_micro}'
  run_job job
  printf '%s\n' text,label 'a,"[1, 1]"' 'b,"[1, 0]"' 'c,' >test.csv
  same "$(predict runs/job test.csv --output sets.csv -o json | jq -c '[.scored_rows, .accuracy, .f1_micro]')" '[2,0.5,0.8]'
  has "$(<sets.csv)" $'"probabilities.y"\n1,"a","[""x"", ""y""]","[""x"", ""y""]",0.'
  same "$(predict runs/job rows.jsonl 2>/dev/null)" $'["x", "y"]\n[]\n["y"]'
  has "$(spinctl generate runs/job --prompt a --device cpu)" $'x, y\n  0.'
}

test_pairs_of_answers_train_a_reward_model() {
  printf '{"prompt": "%s", "chosen": " yes", "rejected": " no"}\n' a b c >rows.jsonl
  job "$llama" 'data: {train: rows.jsonl, validation: rows.jsonl}' 'args: {max_steps: 10, learning_rate: 1e-2}'
  run_job job
  local loss scores
  loss=$(spinctl metrics job -o json | jq 'map(select(.eval_accuracy == 1))[0].eval_loss')
  scores=$(for answer in chosen rejected; do predict runs/job rows.jsonl --text "{prompt}{$answer}" -o json; done)
  same "$(jq -s "map(.predictions | map(.prediction)) | transpose | map(1 + (.[1] - .[0] | exp) | log) | add / 3 - $loss | fabs < 1e-5" <<<"$scores")" true
}
