# A PyTorch script, as torchrun would launch it. PyTorch must be on the nodes.
apiVersion: spin/v1
kind: SyncSet
metadata: {name: ddp}
spec:
  ranks: 2
  command: [python3, ddp.py]
  files: [ddp.py]
  # setup: source ~/miniforge3/bin/activate ml
