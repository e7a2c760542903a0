# Any program as a gang: all ranks start together, and if one fails all restart.
apiVersion: spin/v1
kind: SyncSet
metadata: {name: hello}
spec:
  ranks: 2
  resources: {cpus: 0.5}
  env: {GREETING: hello}
  command: [sh, -c, 'echo "$GREETING from rank $RANK of $WORLD_SIZE on $(hostname)" | tee "$SPIN_OUTPUT_DIR/rank-$RANK"']
