# Each target sets up what it needs in .venv. PYTHON=python3.13 picks the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -c requirements.lock
# An editable install leaves this out, and commands start slower wherever Python may not write bytecode itself.
COMPILE := $(BIN)/python -m compileall -q platform benchmarks
EXTRAS := delta,dev,lightgbm,postgres,ray,redis,text

.PHONY: install demo test test-lowest lint bench lock

install: .venv/.installed

demo: install
	$(BIN)/embedbank run pipelines/telco_churn.yaml --store feature_repo

test: lint
	$(BIN)/pytest -n auto --dist worksteal

# The tests again, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/.ready
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --no-deps torch==2.13.0
	$(BIN)/uv pip compile --quiet --system-certs --python .venv-lowest/bin/python --resolution lowest-direct \
		--all-extras --no-header --no-annotate pyproject.toml -o .venv-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python .venv-lowest/bin/python \
		-c .venv-lowest/lowest.txt -e '.[$(EXTRAS)]'
	.venv-lowest/bin/pytest -n auto --dist worksteal

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy platform/embedbank
	$(BIN)/lint-imports

# Needs the program wrk. SUITES="joins windows" runs only those, and the page keeps the saved results of the others.
bench: .venv/.developing .venv-peers/.installed
	$(COMPILE)
	$(BIN)/python -m benchmarks --page $(SUITES)

# Pins what .venv holds now. To move on, upgrade there, run `make test`, then this.
lock: .venv/.developing
	$(BIN)/uv pip freeze --quiet --exclude-editable --python $(BIN)/python | sed 's/+cpu$$//' > requirements.lock

# pip installs torch, so that a CPU build that its configuration offers is taken. uv does the rest far faster.
.venv/.ready: requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps -c requirements.lock uv torch
	touch $@

.venv/.installed: .venv/.ready pyproject.toml
	$(INSTALL) -e .
	$(COMPILE)
	touch $@

.venv/.developing: .venv/.installed
	$(INSTALL) -e '.[$(EXTRAS)]'
	touch $@

# The peers see the project's packages, and keep their own out of it.
.venv-peers/.installed: .venv/.developing benchmarks/peers/requirements.txt
	$(BIN)/python -m venv --without-pip .venv-peers
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(.venv-peers/bin/python -c 'import site; print(site.getsitepackages()[0])')/zz_project.pth"
	.venv-peers/bin/python -m pip install --quiet -r benchmarks/peers/requirements.txt
	.venv-peers/bin/python -m pip install --quiet --no-deps pytorch-lifestream==0.7.0  # CoLES needs few of its pins.
	touch $@
