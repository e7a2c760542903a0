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

test_minus_one_marks_a_row_without_labels() {
  local table='data: {train: rows.csv}' columns='data: {train: rows.csv, label: "[{rude}, {kind}]"}'
  local several='problem_type: multi_label_classification'
  printf '%s\n' text,rude,kind a,-1,-1 b,1.0,0.0 c,0,1 >rows.csv && read_as 'rude kind/rude/kind' "$columns" "$several"
  echo d,-1,1 >>rows.csv && refused 'rows.csv:5: only some of the labels are -1' "$columns" "$several"
  printf '%s\n' text,label 'a,"[1, 0]"' b,-1.0 'c,"[0, 1]"' >rows.csv && read_as 'LABEL_0 LABEL_1/0/1' "$table" "$several"
  labelled '[-1, -1]' '[1, 0]' '[0, 1]' && read_as 'LABEL_0 LABEL_1/0/1' 'data: {train: rows.jsonl}'
  labelled 3.5 -1 && exits 0 '-1 is read as a score' spinctl plan job.yaml
  labelled 3.5 -1 -0.5 && lacks "$(spinctl plan job.yaml 2>&1)" 'read as a score'
}

test_lists_and_scores_never_become_something_else_in_silence() {
  local table='data: {train: rows.csv}' label
  job "$bert" "$table"
  for label in '[0 1 0]' "['joy' 'fear']" 'joy|fear'; do
    printf '%s\n' text,label "a,$label" b,joy c,fear >rows.csv
    exits 0 'if it is a list of labels' spinctl plan job.yaml
  done
  printf '%s\n' text,label 'a,"hotels, cafes"' b,hotels >rows.csv
  lacks "$(spinctl plan job.yaml 2>&1)" 'list of labels'
  printf '%s\n' text,label a,{10..300..10} >rows.csv && exits 0 'each of 30 numbers from 10 to 300 is a class' spinctl plan job.yaml
  printf '%s\n' text,label "a,\"{'joy', 'fear'}\"" >rows.csv
  refused 'rows.csv:2: the label is a set' "$table" 'problem_type: multi_label_classification'
  printf '%s\n' 'text;x;y' 'a;1,5;0,5' 'b;2,5;3,5' >rows.csv
  refused 'write 3,8 as 3.8' 'data: {train: rows.csv, label: "[{x}, {y}]"}' 'problem_type: regression'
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

# rewards_agree PAIRS OPTION...: `predict`, with the name of each side after the options, gives the validation's loss.
rewards_agree() {
  local loss scores side
  loss=$(spinctl metrics job -o json | jq 'map(.eval_loss | numbers)[-1]')
  scores=$(for side in chosen rejected; do predict runs/job rows.jsonl -o json "${@:2}" "$side"; done)
  same "$(jq -sc "map(.predictions[:$1] | map(.prediction)) | transpose | map(1 + (.[1] - .[0] | exp) | log) |
    [(add / $1 - $loss | fabs) < 1e-5, $loss < 0.6]" <<<"$scores")" '[true,true]'
}

# The third pair has a blank answer, the fourth is cut in its answers, and the last is cut before they differ.
test_pairs_of_answers_train_a_reward_model() {
  jq -nc '["a", " yes", " no"], ["b", " yes", " no"], ["cc", " yes", ""], ["d" * 1022, " yes", " no"], ["e" * 1022, "  yes", "  no"] |
    {prompt: .[0], chosen: .[1], rejected: .[2], margin: 1}' >rows.jsonl
  job "$llama" 'data: {train: rows.jsonl, validation: rows.jsonl}' 'args: {max_steps: 5, learning_rate: 1e-2}'
  exits 0 'the column "margin" is not read' spinctl plan job.yaml
  exits 0 '1 of 5 rows are dropped (long_prompt)' spinctl plan job.yaml
  run_job job
  rewards_agree 4 --completion
  job "$llama" 'data: {train: rows.jsonl, chosen: chosen, add_eos: true}'
  exits 2 'write it in "chosen" and "rejected"' spinctl plan job.yaml
}

test_a_reward_model_scores_an_answer_with_its_prompt() {
  printf %s '{% for m in messages %}{{ m.role[0] }}{{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a{% endif %}' >chat.jinja
  jq -nc '("a", "b") as $q | {prompt: [{role: "user", content: $q}], chosen: [{role: "assistant", content: "yes"}],
    rejected: [{role: "assistant", content: "no"}]}' >rows.jsonl
  job "$llama" 'data: {train: rows.jsonl, validation: rows.jsonl, chat_template: chat.jinja}' 'args: {max_steps: 5, learning_rate: 1e-2}'
  run_job job
  rewards_agree 2 --prompt prompt --completion
}

test_predict_cuts_on_the_side_that_training_did() {
  cp -r "$tests/fixtures/heads/llama-class/model" .
  echo '{"truncation_side": "left", "chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}' >model/tokenizer_config.json
  jq -nc '["a a a a a a of", 0.5], ["a a a a a a the", 1.5] | {text: .[0], messages: [{role: "user", content: .[0]}], label: .[1]}' >rows.jsonl
  local column loss
  for column in text messages; do
    spec "$column" 'resources: {cpus: 0.25}' 'train:' '  task: classification' '  problem_type: regression' '  model: {from: model}' \
      "  data: {train: rows.jsonl, validation: rows.jsonl, $column: $column, max_length: 4}" '  args: {max_steps: 1}'
    run_job "$column"
    loss=$(spinctl metrics "$column" -o json | jq 'map(.eval_loss | numbers)[-1]')
    same "$(predict "runs/$column" rows.jsonl -o json | jq -c "[(.mse - $loss | fabs) < 1e-5, (.predictions | map(.prediction) | unique | length)]")" '[true,2]'
  done
}
