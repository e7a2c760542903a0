# shellcheck shell=bash
# shellcheck disable=SC2154 # tests is set by the runner
# A tokenizer whose `Split` has a pattern of its own.

test_a_pattern_that_gives_up_names_the_row() {
  local too_slow='Split pattern "\s+$|\S+" takes too much time' spaces
  spaces="a$(printf '%20000s' '')b"
  jq '.pre_tokenizer = {type: "Sequence", pretokenizers: [
    {type: "Split", pattern: {Regex: "\\s+$|\\S+"}, behavior: "Isolated"}, .pre_tokenizer]}' \
    "$tests/fixtures/tiny-tokenizer/tokenizer.json" >split.json
  training job 1 'max_steps: 1'
  echo '    tokenizer: {from: split.json}' >>job.yaml
  spin-agent train job.yaml
  exits 2 "$too_slow" spinctl generate runs/job --prompt "$spaces"

  echo "$spaces" >>train.txt
  exits 2 "train.txt:201: the tokenizer's $too_slow" spinctl plan job.yaml
  sed -i 's/valid.txt/valid.txt, packing: true/' job.yaml
  exits 2 "train.txt: the tokenizer's $too_slow" spinctl plan job.yaml
}
