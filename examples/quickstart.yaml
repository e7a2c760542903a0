# A small GPT-2 learns Spin's own manual, byte by byte, on two ranks. Needs no download.
apiVersion: spin/v1
kind: SyncSet
metadata: {name: quickstart}
spec:
  ranks: 2
  train:
    model:
      config: {model_type: gpt2, n_layer: 2, n_embd: 96, n_head: 4, n_positions: 96}
    data:
      train: ../docs/*.md
      validation: ../README.md
      packing: true
    args:
      max_steps: 400
      learning_rate: 4e-3
      warmup_steps: 20
      logging_steps: 50
      eval_steps: 200
      save_steps: 100
      save_total_limit: 2
