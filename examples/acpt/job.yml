$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: acpt
description: Fine-tunes a language model in the curated ACPT environment.
code: src
command: >-
  python finetune.py --engine ${{inputs.engine}} --model ${{inputs.model}}
  --steps ${{inputs.steps}} --batch-size ${{inputs.batch_size}} --length ${{inputs.length}}
  --lr ${{inputs.lr}} $[[--text ${{inputs.text}}]]
inputs:
  engine: pytorch  # or deepspeed
  model: distilbert/distilgpt2
  steps: 100
  batch_size: 8
  length: 128
  lr: 0.00005
environment: azureml://registries/azureml/environments/acpt-pytorch-2.8-cuda12.6/labels/latest
distribution:
  type: pytorch
  process_count_per_instance: 1  # one for each GPU
resources:
  instance_count: 2
limits:
  timeout: 7200
