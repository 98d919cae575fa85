$schema: https://azuremlschemas.azureedge.net/latest/pipelineJob.schema.json
type: pipeline
experiment_name: tensorflow
description: Keras on two workers, and then the model's accuracy.
settings:
  default_compute: azureml:cpu
inputs:
  data:
    type: uri_folder
    path: ../../jobs/builtin/fashion-mnist
  epochs: 3
outputs:
  model:
    type: uri_folder
  scores:
    type: uri_folder
jobs:
  train:
    type: command
    code: src
    command: >-
      python train.py --data ${{inputs.data}} --epochs ${{inputs.epochs}}
      --batch-size ${{inputs.batch_size}} --model ${{outputs.model}}
    inputs:
      data: ${{parent.inputs.data}}
      epochs: ${{parent.inputs.epochs}}
      batch_size: 32  # for each worker
    outputs:
      model: ${{parent.outputs.model}}
    environment:
      image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
      conda_file: conda.yml
    distribution:
      type: tensorflow
      worker_count: 2
    resources:
      instance_count: 2
    limits:
      timeout: 3600
  evaluate:
    type: command
    code: src
    command: >-
      python evaluate.py --data ${{inputs.data}} --model ${{inputs.model}}
      --scores ${{outputs.scores}}
    inputs:
      data: ${{parent.inputs.data}}
      model: ${{parent.jobs.train.outputs.model}}
    outputs:
      scores: ${{parent.outputs.scores}}
    environment:
      image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
      conda_file: conda.yml
    limits:
      timeout: 600
