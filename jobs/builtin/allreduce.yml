# Checks a new cluster in about a minute, before any training is paid for.
# A built-in job needs no `code`: its snapshot is `training` and `amlstack_runtime`.
$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: allreduce
description: Each rank's host, GPU and driver, and the bandwidth between the ranks.
command: >-
  python -m training.launch
  --num-machines ${{inputs.num_machines}} --num-processes ${{inputs.num_processes}}
  training.allreduce --megabytes ${{inputs.megabytes}}
inputs:
  megabytes: 100
  num_machines: 2
  num_processes: 2
environment:
  build:
    path: ../../docker
distribution:
  type: pytorch
resources:
  instance_count: 2
limits:
  timeout: 900  # ranks that can't reach each other would wait far longer
