# A model that the engine refuses, trained by Transformers. Name yours in the command.
apiVersion: spin/v1
kind: SyncSet
metadata: {name: transformers}
spec:
  ranks: 1
  # resources: {gpus: 1, cpus: 4}
  command: [python3, train.py, Qwen/Qwen3-30B-A3B, train.txt]
  files: [train.py, train.txt]
  # setup: source ~/venv/bin/activate    # with torch, transformers and accelerate
