# pip compiles Horovod against the PyTorch and the Open MPI that are listed here.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - pytorch=2.0.*=cpu*  # Horovod compiles as C++14, and later ones need C++17
  - openmpi=4.1  # as in the image
  - libprotobuf=3.21  # later ones bring Abseil, whose headers need C++17 too
  - numpy=1.26
  - cmake=3
  - gcc=12
  - gxx=12
  - make
  - pip=24.0  # later ones build in isolation, where PyTorch isn't found
  - setuptools=69
  - wheel
  - pip:
      - horovod==0.28.1  # its last release
      - pillow==11.3.0
      - pyarrow==17.0.0
