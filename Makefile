PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
GL_PACKAGES := libegl1 libopengl0 libgl1-mesa-dri
# PyPI's torch for Linux brings gigabytes of CUDA libraries, so a machine without a GPU takes this.
CPU_TORCH := torch==2.13.0
CPU_INDEX := https://download.pytorch.org/whl/cpu

.PHONY: install demo test gl

install: .venv/.installed gl

demo: install
	$(BIN)/seqa train --algo seqa --task walker_stand --preset quick --out $(DEMO)
	$(BIN)/seqa report $(DEMO)
	$(BIN)/seqa show $(DEMO) --mode synthetic --rendering fast

test: .venv/.developer gl
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

.venv/.torch:
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(BIN)/pip install -q --no-deps --no-index '$(CPU_TORCH)' 2>/dev/null || \
		$(BIN)/pip install -q --no-deps --index-url $(CPU_INDEX) '$(CPU_TORCH)' || \
		echo 'The CPU build of torch is out of reach, so the default build is taken.'; \
	fi
	touch $@

.venv/.installed: .venv/.torch pyproject.toml
	$(BIN)/pip install -q -e .
	touch $@

.venv/.developer: .venv/.installed
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/pip install -q --no-deps metaworld==3.1.2
	touch $@

gl: .venv/.installed
	@if $(BIN)/python -c 'from seqa.envs import gl; raise SystemExit(not gl.choose())'; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends $(GL_PACKAGES); \
	else \
		echo 'No OpenGL library can render here. On Debian or Ubuntu, run:'; \
		echo '  sudo apt-get install $(GL_PACKAGES)'; exit 1; \
	fi
