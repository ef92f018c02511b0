# Snakemake is not on conda-forge, so all but these programs comes from the lock file.
name: draftgate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - c-compiler
  - llama.cpp  # The real server of the tests. For figures, build it for your own processor.
  - pip:
      - --requirement requirements.lock
      - --editable .
