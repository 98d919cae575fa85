channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      - tensorflow==2.22.0
      - tf-keras==2.22.0  # Keras 3's fit() fails under MultiWorkerMirroredStrategy
      - pillow==11.3.0
      - pyarrow==21.0.0
