# From the top of the checkout: conda env create -f conda-env.yml
name: distal-legate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - c-compiler
  - make
  - pip>=25
  - numpy>=2,<2.4 # the range of cuPyNumeric 26.1
  - scipy
  - llvmlite
  - numba # for the tests
  - opt_einsum
  - pyarrow
  - rich
  - threadpoolctl
  - zarr>=2.18,<3 # the range of Legate 26.1
  # Legate and cuPyNumeric come from NVIDIA's wheels, as dependencies of the package.
  - pip:
      - --editable .[cluster,test]
