DEVICE = cpu
SEED = 0
JOBS = 2
PARAMS =
CHAPTER =
ONLY =
WHEELS =
FOR_PYTHON =
PYTHON =
BASE_PYTHON = python3

SETTINGS = DEVICE SEED JOBS PARAMS CHAPTER ONLY WHEELS FOR_PYTHON PYTHON BASE_PYTHON
given = $(foreach v,$(.VARIABLES),$(if $(filter command line,$(origin $v)),$v))
# For "make report", any other setting is an option of the command, which checks it.
REPORT_SETTINGS := $(filter-out $(SETTINGS),$(given))
unknown = $(if $(filter report,$(MAKECMDGOALS)),,$(REPORT_SETTINGS))
$(if $(unknown),$(error Unknown setting $(unknown). The settings are $(SETTINGS)))

ifeq ($(PYTHON),)
RUN = .venv/bin/python
ENV = .venv/installed
PEERS = .venv/peers-installed
LAB = .venv/lab-installed
else
RUN = "$(PYTHON)"
endif

# Users' names and paths reach the report as typed: neither make nor the shell reads them.
unexport DATA $(REPORT_SETTINGS)
$(foreach v,$(REPORT_SETTINGS),$(eval export REPORT_$v := $$(value $v)))

# PyTorch 2.13 would compile some CUDA kernels as it runs, which needs a C compiler.
export TORCH_DISABLE_NATIVE_JIT = 1

PAPERMILL = $(RUN) -m tools.run_chapters --jobs $(JOBS) \
	$(addprefix -p ,device=$(DEVICE) seed=$(SEED) $(PARAMS))

JUPYTER_BOOK = $(RUN) -c "from jupyter_book.cli.main import main; main()"

# Test the package alone, in a new environment named $1 that also has the requirements $2.
define test_afresh
	$(BASE_PYTHON) -m venv --clear _build/$1
	_build/$1/bin/python -m pip install -q $2 -e . pytest-xdist mapie openpyxl "dask[distributed]"
	OMP_NUM_THREADS=1 _build/$1/bin/python -m pytest -q -n $(JOBS) \
		--ignore tests/book --ignore tests/test_make_report.py --ignore tests/test_run_chapters.py
endef

.PHONY: gpu-check wheels test-emulated chapters-emulated
.PHONY: pdf lab verify accept test-browser test-install test-lowest test-newest
.PHONY: help book chapters chapter test test-gpu test-book report bench study lint types airfoil-table clean

help: ## List the targets and settings
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile
	@printf '\nSettings, as in "make book DEVICE=cuda SEED=1":\n'
	@printf '  %-19s %s\n' \
		'DEVICE=cpu' 'cpu or cuda' \
		'SEED=0' 'the seed of every chapter' \
		'JOBS=2' 'chapters, test processes or fits at a time' \
		'PARAMS="a=1 b=2"' 'further papermill parameters' \
		'ONLY=pattern' 'the benchmarks, tasks of the study or parts of gpu-check to run' \
		'WHEELS=folder' 'wheels for gpu-check, on a machine with no network' \
		'FOR_PYTHON=3.12.3' "that machine's Python, if make wheels runs on another" \
		'PYTHON=path' 'use this Python as it is, instead of .venv' \
		'BASE_PYTHON=python3' 'the Python, 3.11 or later, that creates .venv'
	@printf '\n"make report DATA=runs.csv TARGET=cl" takes the options of "uqmethods report" in\n'
	@printf 'capitals, as in NEW_SHEET=plan and OVERWRITE=1.\n\n'

book: chapters ## Run the chapters that changed, and render _build/html
	$(JUPYTER_BOOK) build . -W --keep-going --all -q

chapters: $(ENV) ## Run the chapters that changed, without rendering
	$(PAPERMILL)

chapter: $(ENV) ## Run one chapter, as in "make chapter CHAPTER=cqr"
	$(if $(CHAPTER),,$(error Name the chapter, as in "make chapter CHAPTER=cqr"))
	$(PAPERMILL) $(CHAPTER)

pdf: chapters ## Typeset _build/latex/uqmethods.pdf (needs TeX)
	LATEXMKOPTS="-silent -interaction=nonstopmode" $(JUPYTER_BOOK) build . --builder pdflatex --all -q

lab: book $(LAB) ## Open the chapters' notebooks in JupyterLab; your edits are never replaced
	$(RUN) -m tools.unpack _build/html/downloads/uqmethods-notebooks.zip notebooks
	$(RUN) -m jupyterlab notebooks

verify: $(ENV) ## Rerun every chapter, and compare with the committed headline numbers
	rm -rf _build/chapters
	$(PAPERMILL)
	$(RUN) -m tools.verify

accept: chapters ## Take this build's headline numbers, new figure names and README figure
	$(RUN) -m tools.verify --accept

flag = --$(shell echo $1 | tr A-Z_ a-z-)
switch = $(if $(filter 1,$($1)),$(flag))
option = $(if $(filter COMPARE OVERWRITE,$1),$(switch),$(if $(value $1),$(flag) "$$REPORT_$1"))
report: $(ENV) ## Run "uqmethods report" on your own table
	@$(RUN) -m uqmethods report "$$REPORT_DATA" --jobs $(JOBS) --device $(DEVICE) --seed $(SEED) \
		$(foreach v,$(filter-out DATA,$(REPORT_SETTINGS)),$(call option,$v))

test: $(ENV) ## Test the package and the build's tools
	OMP_NUM_THREADS=1 $(RUN) -m pytest -q -n $(JOBS) -m "not (rendered or browser or install)"

test-gpu: $(ENV) ## Test on CUDA; fails unless those tests really run
	$(RUN) -m pytest -q -m gpu --require-gpu

test-emulated: $(ENV) ## Run the GPU tests on a device that the CPU emulates
	OMP_NUM_THREADS=1 $(RUN) -m pytest -q -n $(JOBS) -m gpu --emulate-gpu

chapters-emulated: $(ENV) ## Run every chapter, or CHAPTER, on that emulated device
	UQMETHODS_EMULATE=1 $(PAPERMILL) -p device=cuda $(CHAPTER)

gpu-check: $(ENV) ## Run the GPU's tests, benchmarks and chapters; repeat it until none remain
	$(RUN) -m tools.gpu_check --device $(if $(filter DEVICE,$(given)),$(DEVICE),cuda) \
		--only "$(ONLY)" $(if $(WHEELS),--wheels "$(WHEELS)")

wheels: $(ENV) ## Fill WHEELS with what gpu-check needs, except PyTorch
	$(if $(WHEELS),,$(error Name the folder, as in "make wheels WHEELS=wheels"))
	$(RUN) -m tools.wheels "$(WHEELS)" $(FOR_PYTHON)

test-book: book ## Build the book and test its pages and its numbers
	$(RUN) -m pytest -q -m rendered
	$(if $(filter 0,$(SEED)),$(RUN) -m tools.verify)

test-browser: book ## Open every page in Chromium, which must be installed
	$(RUN) -m pytest -q -m browser

test-install: book ## Install the package afresh, and rerun the downloaded chapters there
	OMP_NUM_THREADS=1 $(RUN) -m pytest -q -n $(JOBS) -m install

test-lowest: ## Test the package with the lowest versions that it declares
	$(call test_afresh,lowest,"pytest<9" $(shell \
		sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' pyproject.toml))

test-newest: ## Test the package with the newest versions that BASE_PYTHON can install
	$(call test_afresh,newest,pytest)

bench: $(PEERS) ## Time the package beside its peers, into benchmarks/results
	$(RUN) -m benchmarks --device $(DEVICE) --jobs $(JOBS) --only "$(ONLY)"

study: $(PEERS) ## Rerun the comparison of methods, into book/study/results; it resumes
	OMP_NUM_THREADS=1 $(RUN) -m book.study --jobs $(JOBS) --only "$(ONLY)"

lint: $(ENV) ## Check all code with ruff
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .

types: $(ENV) ## Check the package with mypy
	$(RUN) -m mypy

airfoil-table: $(ENV) ## Recompute the airfoil table (needs XFOIL and Xvfb)
	xvfb-run -a -s "-screen 0 640x480x24 -noreset" $(RUN) tools/make_airfoil_table.py

clean: ## Remove all that the build made, except .venv
	rm -rf _build book/*.ipynb

.venv/installed: requirements.txt pyproject.toml
	@$(BASE_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with BASE_PYTHON=.")'
	$(BASE_PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q -r requirements.txt -e .
	touch $@

.venv/lab-installed: .venv/installed
	.venv/bin/python -m pip install -q -c requirements.txt jupyterlab
	touch $@

# The parts of UQRegressors that are timed need nothing that is not there already.
.venv/peers-installed: .venv/installed
	.venv/bin/python -m pip install -q --no-deps uqregressors==1.0.13
	.venv/bin/python -m pip install -q -c requirements.txt \
		smt==2.15.0 catboost==1.2.10 ngboost==0.7.1 quantile-forest==1.4.2 botorch==0.18.1
	touch $@
