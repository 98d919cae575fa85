channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - openjdk=17
  - pip
  - pip:
      - pyspark==4.3.0
      - pillow==11.3.0
      - pyarrow==21.0.0
