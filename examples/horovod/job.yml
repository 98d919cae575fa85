$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: horovod
description: A small PyTorch network with Horovod, under MPI.
code: src
command: >-
  python train.py --data ${{inputs.data}}
  --epochs ${{inputs.epochs}} --batch-size ${{inputs.batch_size}} --lr ${{inputs.lr}}
inputs:
  data:
    type: uri_folder
    path: ../../jobs/builtin/fashion-mnist
  epochs: 1
  batch_size: 32  # for each process
  lr: 0.002
environment:
  image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
  conda_file: conda.yml
compute: azureml:cpu
distribution:
  type: mpi
  process_count_per_instance: 1
resources:
  instance_count: 2
limits:
  timeout: 3600
