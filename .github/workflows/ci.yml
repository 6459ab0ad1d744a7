name: CI

on:
  push:
    branches: [main]
  pull_request:
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

env:
  BOOK_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
  # PyTorch's CPU build is a tenth of the size of its CUDA one.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pages: read
    outputs:
      site: ${{ steps.pages.outputs.base_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      # Until Pages is switched on there is no address, and the book is built without one.
      - uses: actions/configure-pages@v6
        id: pages
        continue-on-error: true
      - run: .ci/run
        env:
          BOOK_SITE: ${{ steps.pages.outputs.base_url }}
      - uses: actions/upload-artifact@v7
        with:
          name: book
          path: _build/html
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -c requirements.txt . pytest pytest-xdist mapie openpyxl "dask[distributed]"
      - name: Use the installed command, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          data="$GITHUB_WORKSPACE/tests/io/inputs/dakota_tabular.dat"
          uqmethods report "$data" --target response_fn_1 --out made
          uqmethods predict made/model.uq "$data" --exceeds 10
      - run: >-
          python -m pytest -q -n auto --ignore tests/book --ignore tests/test_make_report.py
          --ignore tests/test_run_chapters.py
        env:
          OMP_NUM_THREADS: "1"

  pages:
    if: github.event_name == 'push' && needs.cpu.outputs.site != ''
    needs: cpu
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v5

  # Colab opens only notebooks that lie in a repository.
  notebooks:
    if: github.event_name == 'push'
    needs: cpu
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: book
      - run: |
          unzip -q downloads/uqmethods-notebooks.zip -d bundle
          cd bundle
          git init -q -b notebooks
          git add .
          git -c user.name="$GITHUB_ACTOR" -c user.email="" commit -qm "Notebooks of $GITHUB_SHA"
          gh auth setup-git
          git push --force "$BOOK_REPOSITORY" notebooks
        env:
          GH_TOKEN: ${{ github.token }}

  release:
    if: github.event_name == 'release'
    needs: cpu
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: write
    env:
      BOOK_SITE: ${{ needs.cpu.outputs.site }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: >-
          sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-xetex
          texlive-latex-extra texlive-fonts-recommended latexmk fonts-freefont-otf xindy
      - run: make test-install pdf
      - run: cd _build/html && zip -qr ../figures.zip figures
      - run: >-
          gh release upload --clobber "$TAG" _build/latex/uqmethods.pdf _build/figures.zip
          _build/html/downloads/*
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}

  gpu:
    # The repository variable GPU_RUNNER holds the label of a runner with a GPU. "true" means gpu.
    # A fork's code must never reach a self-hosted machine.
    if: >-
      vars.GPU_RUNNER != '' && vars.GPU_RUNNER != 'false' &&
      (github.event_name != 'pull_request' ||
      github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ vars.GPU_RUNNER == 'true' && 'gpu' || vars.GPU_RUNNER }}
    timeout-minutes: 60
    env:
      # GPU_CUDA_BUILD, such as cu126, suits an older driver or card than pip's own build does.
      PIP_EXTRA_INDEX_URL: >-
        ${{ vars.GPU_CUDA_BUILD &&
        format('https://download.pytorch.org/whl/{0}', vars.GPU_CUDA_BUILD) || '' }}
    steps:
      - run: nvidia-smi
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make test-gpu
      - run: make book DEVICE=cuda
      - run: .venv/bin/python -m tools.verify
      # A chapter that failed leaves its notebook under _build/chapters.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: book-cuda
          path: |
            _build/html
            _build/chapters/*/run.ipynb
            book/*.ipynb
