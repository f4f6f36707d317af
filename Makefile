# An active QIIME 2 environment is used as it is. Otherwise .venv is made, on Debian 12.
ACTIVE := $(shell [ -n "$$CONDA_PREFIX$$VIRTUAL_ENV" ] && python -c 'import qiime2, sys; print(sys.executable)' 2>/dev/null)
PYTHON := $(or $(ACTIVE),$(CURDIR)/.venv/bin/python)
# Without cached bytecode, every process that a test starts would spend seconds on its imports.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(shell dirname "$(PYTHON)"):$(PATH)

ORACLES = vsearch microbiomeutil-data
BROWSER = chromium chromium-driver
PLUGINS = q2-diversity-lib q2-emperor q2-feature-table q2-sample-classifier q2-taxa
PEERS = q2-feature-classifier ncbi-blast+ time

.PHONY: install demo test test-oldest test-current recipe lint peers encoder reference

install:
	scripts/install.sh "$(PYTHON)"

demo: install
	scripts/demo.sh demo-output

test:
	scripts/install.sh "$(PYTHON)" $(ORACLES) $(BROWSER) $(PLUGINS)
	"$(PYTHON)" -m pytest -q -n 2 --dist loadfile

# The default install on Python 3.10, less the tests that need the `qiime` command, and slow ones
# whose code other tests run too. Debian 12 only, after `make test`. Needs micromamba.
test-oldest:
	scripts/install-oldest.sh
	NUMBA_CACHE_DIR=build/oldest/numba build/oldest/bin/python -m pytest -q -n 2 --dist loadfile \
		--ignore=tests/test_packaging.py \
		$(patsubst %,--ignore=tests/core/test_%.py,damage harmonization_guarantees) \
		$(patsubst %,--ignore=tests/plugin/test_%.py,browser command_line harmonized_models interruption reference tutorials)

# The usage examples and the cluster actions on today's framework.
# Debian 12 only, after `make test`.
test-current:
	scripts/install-current.sh
	NUMBA_CACHE_DIR=build/current/numba build/current/bin/python -m pytest -q -n 2 --dist loadfile \
		tests/current tests/api/test_scikit_learn.py \
		$(patsubst %,tests/plugin/test_%.py,registration artifacts partitions resumption linked reference_import)

# Needs micromamba.
recipe:
	[ -x build/conda/bin/rattler-build ] || micromamba create -qy -p "$(CURDIR)/build/conda" -c conda-forge rattler-build
	build/conda/bin/rattler-build build --recipe recipe/recipe.yaml --output-dir build/conda/output --render-only >/dev/null

lint:
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy

# What the benchmarks and the bundled encoder's training need.
peers:
	scripts/install.sh "$(PYTHON)" $(ORACLES) $(PLUGINS) $(PEERS)
	[ -s build/greengenes/training.fasta ] || PYTHON="$(PYTHON)" scripts/training-genes.sh build/greengenes

encoder: peers
	"$(PYTHON)" -m q2_seqembed.core.training kmer build/greengenes/training.fasta build/encoder --steps 7000 --batch-size 2048

reference:
	scripts/install.sh "$(PYTHON)" ncbi-blast+
	PYTHON="$(PYTHON)" scripts/bundled-reference.sh build/reference
