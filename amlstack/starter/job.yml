$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: starter
code: src
# One process runs for each GPU. The launcher sets it up for DDP, Lightning or accelerate.
command: >-
  python -m amlstack_runtime.launch --nodes ${{inputs.num_machines}}
  train.py --epochs ${{inputs.epochs}} --lr ${{inputs.lr}} --checkpoints ${{outputs.checkpoints}}
inputs:
  epochs: 10
  lr: 0.01
  num_machines: 2  # --nodes changes this and instance_count together
outputs:
  checkpoints:
    mode: rw_mount  # mounted, so that it survives the eviction of a spot node
environment:
  build:
    path: docker
distribution:
  type: pytorch
resources:
  instance_count: 2
limits:
  timeout: 3600
