$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: starter
code: src
# The launcher readies each process for DDP, Lightning or accelerate. There is one for each GPU.
command: >-
  python -m amlstack_runtime.launch --nodes ${{inputs.num_machines}}
  train.py --epochs ${{inputs.epochs}} --lr ${{inputs.lr}} --checkpoints ${{outputs.checkpoints}}
inputs:
  epochs: 10
  lr: 0.01
  num_machines: 2  # it follows --nodes
outputs:
  checkpoints:
    mode: rw_mount  # so it outlives an eviction
environment:
  build:
    path: docker
distribution:
  type: pytorch
resources:
  instance_count: 2
limits:
  timeout: 3600
