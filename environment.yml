# The conda route to the same stack:
#   conda env create -f environment.yml && conda activate uqmethods && make book PYTHON=python
name: uqmethods
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - make
  - pip
  # pip brings the pinned versions, which conda-forge does not all have.
  - pip:
      - -r requirements.txt
      - -e .
