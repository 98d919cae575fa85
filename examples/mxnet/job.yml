$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: mxnet
description: ResNet-18 with MXNet's parameter server, under MPI.
code: src
command: >-
  python launch.py train.py --data ${{inputs.data}}
  --epochs ${{inputs.epochs}} --batch-size ${{inputs.batch_size}} --lr ${{inputs.lr}}
inputs:
  data:
    type: uri_folder
    path: ../../jobs/builtin/fashion-mnist  # or a folder with CIFAR-10's files
  epochs: 1
  batch_size: 64  # for each worker
  lr: 0.02
environment:
  image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
  conda_file: conda.yml
compute: azureml:cpu
distribution:
  type: mpi
  process_count_per_instance: 1
resources:
  instance_count: 4  # a scheduler, a server and two workers
limits:
  timeout: 3600
