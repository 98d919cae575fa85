$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: acpt
description: Fine-tunes a language model with ONNX Runtime training.
code: src
command: >-
  python build_ort_extensions.py &&
  python finetune.py --engine ${{inputs.engine}} --model ${{inputs.model}}
  --steps ${{inputs.steps}} --batch-size ${{inputs.batch_size}} --length ${{inputs.length}}
  --lr ${{inputs.lr}} $[[--text ${{inputs.text}}]]
inputs:
  engine: ort  # or ort-deepspeed
  model: distilbert/distilgpt2
  steps: 100
  batch_size: 8
  length: 128
  lr: 0.00005
environment:
  # For its conda, g++, nvcc and CUDA 11 libraries. The torch that runs is the conda file's.
  image: pytorch/pytorch:2.3.1-cuda11.8-cudnn8-devel
  conda_file: ort-conda.yml
distribution:
  type: pytorch
  process_count_per_instance: 1  # one for each GPU
resources:
  instance_count: 2
limits:
  timeout: 7200
