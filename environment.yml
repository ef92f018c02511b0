# Snakemake is not on conda-forge, so all but Python and the compiler comes from the lock file.
name: draftgate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - c-compiler
  - pip:
      - --requirement requirements.lock
      - --editable .
