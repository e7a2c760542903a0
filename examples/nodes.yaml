# Two machines over SSH, and this one. Only `host` is needed; the rest comes from your SSH configuration.
apiVersion: spin/v1
kind: Node
metadata: {name: gpu1, labels: {rack: a}}
spec:
  ssh: {host: gpu1}
---
apiVersion: spin/v1
kind: Node
metadata: {name: gpu2, labels: {rack: a}}
spec:
  ssh: {host: gpu2.example.org, user: ada, identity_file: ~/.ssh/id_ed25519}
  resources: {cpus: 16}
  work_dir: /scratch/ada
---
apiVersion: spin/v1
kind: Node
metadata: {name: local}
