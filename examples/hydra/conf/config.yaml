defaults:
  - optimizer: sgd
  - _self_

data:
  root: ???
model_dir: ???
epochs: 10

hydra:
  job:
    chdir: true
