format: jb-book
root: book/index
parts:
  - caption: Foundations
    numbered: 1
    chapters:
      - file: book/promise
      - file: book/airfoil_table
  - caption: Distributional methods
    numbered: 1
    chapters:
      - file: book/gaussian_processes
      - file: book/bbmm
      - file: book/mc_dropout
      - file: book/deep_ensembles
      - file: book/variance_reduction
  - caption: Distribution-free methods
    numbered: 1
    chapters:
      - file: book/conformal
      - file: book/split_conformal
      - file: book/cv_plus
      - file: book/cqr
      - file: book/normalized
  - caption: The evidence
    numbered: 1
    chapters:
      - file: book/comparison
      - file: book/choosing
      - file: book/papers
      - file: book/stall
      - file: book/speed
  - caption: Practice
    numbered: 1
    chapters:
      - file: book/surrogate
      - file: book/own_data
      - file: book/recipes
      - file: book/sampling
      - file: book/exchangeability
      - file: book/failure
      - file: book/design
      - file: book/beyond
  - caption: Reference
    chapters:
      - file: book/methods
      - file: book/notation
      - file: book/glossary
      - file: book/command
      - file: book/api
      - file: book/migrating
      - file: book/gallery
      - file: book/cite
      - file: book/building
      - file: book/runs
