PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
COMPILE := $(UV) pip compile --no-header --no-annotate
export UV_COMPILE_BYTECODE := 1
export UV_PYTHON_DOWNLOADS := never
# The tests and the benchmarks start thousands of Pythons, which would each compile amlstack anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow bench test-examples test-image test-image-full test-installed test-newest lint install policy weights lock

run: .venv/.runnable
	$(BIN)/python -m jobs.submit $(ARGS)

# Many of these tests wait for a server or a signal, so it takes three workers to fill two cores.
test: install policy weights
	$(BIN)/python -m pytest --numprocesses=3 --dist=worksteal -m 'not slow' $(ARGS)

test-slow: install policy weights
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m slow $(ARGS)

bench: install
	@$(BIN)/python -m benchmarks $(ARGS)

# These build conda environments on their first run, so they need micromamba or conda, and mirrors.
test-examples: install
	$(BIN)/python -m pytest tests/examples $(ARGS)

# These build docker/ on a Debian base, so they need root, container tools, micromamba and mirrors.
test-image: install
	$(BIN)/python -m pytest tests/image/test_image.py tests/image/test_logins.py tests/image/test_versions.py $(ARGS)

test-image-full: install
	$(BIN)/python -m pytest tests/image/test_full_image.py $(ARGS)

# These install the wheel and the last commit, so they need package mirrors.
test-installed: install weights
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal tests/installed $(ARGS)

# The same tests on the newest versions that pyproject.toml allows, which are what users get.
test-newest: install weights
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal tests/installed --newest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/Dockerfile

install: .venv/.installed

$(UV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("amlstack needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^uv==' requirements/dev.txt)"

# Only amlstack and its training stack. Python compiles the few modules that a job imports.
.venv/.runnable: requirements/dev.txt pyproject.toml | $(UV)
	UV_COMPILE_BYTECODE=0 $(UV) pip install --quiet --python $(BIN)/python --constraint $< --editable '.[train]'
	@touch $@

.venv/.installed: requirements/dev.txt pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --requirement requirements/dev.txt
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	@touch $@ .venv/.runnable

# The tests run offline, and take these pretrained weights from Hugging Face's cache.
weights: install
	$(BIN)/python -P jobs/data/_hub_program.py resnet18.a1_in1k --download

# The environment that `pulumi preview --policy-pack infra/policy` runs in.
policy: infra/policy/.venv/.installed

infra/policy/.venv/.installed: infra/policy/requirements.txt | $(UV)
	$(UV) venv --quiet --seed --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --requirement $<
	@touch $@

# dev.txt decides the versions; the other locks follow it. ARGS=--upgrade moves them all.
lock: | $(UV)
	$(COMPILE) -q --universal --python-version 3.11 pyproject.toml --all-extras --group dev -o requirements/dev.txt $(ARGS)
	$(COMPILE) -q --universal --python-version 3.11 pyproject.toml -c requirements/dev.txt -o requirements.txt
	$(COMPILE) -q --universal --python-version 3.11 requirements/policy.in -o infra/policy/requirements.txt $(ARGS)
	$(COMPILE) -q --python-platform linux --python-version 3.10 requirements/node-py310.in -o requirements/node-py310.txt $(ARGS)
	$(COMPILE) --universal --python-version 3.11 requirements/image.in -c requirements/dev.txt \
		| grep -vE '^(torch|torchvision|triton|nvidia-.*|cuda-.*)==' > docker/requirements.txt
