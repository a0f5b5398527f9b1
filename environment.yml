# conda env create -f environment.yml, from this folder. The dependencies are in pyproject.toml.
name: dotcount
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -e .[dev]
