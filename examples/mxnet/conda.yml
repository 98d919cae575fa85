channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - pip
  - pip:
      - mxnet==1.9.1  # its last release
      - numpy==1.23.5  # the last with np.bool, which MXNet uses
      - pillow==11.3.0
      - pyarrow==17.0.0
