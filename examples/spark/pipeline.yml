$schema: https://azuremlschemas.azureedge.net/latest/pipelineJob.schema.json
type: pipeline
experiment_name: spark
description: PySpark on two nodes of an ordinary cluster.
settings:
  default_compute: azureml:cpu
inputs:
  data:
    type: uri_folder
    path: ../../jobs/builtin/fashion-mnist
outputs:
  summary:
    type: uri_folder
jobs:
  summarise:
    type: command
    code: src
    command: DATA=${{inputs.data}} python cluster.py summarise.py --summary ${{outputs.summary}}
    inputs:
      data: ${{parent.inputs.data}}
    outputs:
      summary: ${{parent.outputs.summary}}
    environment:
      image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
      conda_file: conda.yml
    distribution:
      type: pytorch  # only for its variables: each node's rank, and an address and port on the first
      process_count_per_instance: 1
    resources:
      instance_count: 2
    limits:
      timeout: 3600
