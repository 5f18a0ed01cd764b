# Needs Python 3.11+ and a Rust toolchain. Everything else is installed into .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# With one profile, the extension, Clippy and the Rust tests share what is built of the dependencies.
SHARED := --release

.PHONY: build demo test lint bench bench-avx2 clean

build: $(VENV)/.base
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --extras cli

demo: build $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: build $(VENV)/.test $(VENV)/.extras lint
	cargo test --lib $(SHARED) --config profile.release.package.gdrs.opt-level=1
	$(BIN)/pytest -q

lint: $(VENV)/.test $(VENV)/.extras
	@(cargo fmt --version && cargo clippy --version) >/dev/null 2>&1 || rustup component add rustfmt clippy
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy $(SHARED) --all-targets --all-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

# One or more groups can be chosen, as in `make bench GROUPS="loops online"`.
bench: build $(VENV)/.bench $(VENV)/.extras
	$(BIN)/python -m benches $(GROUPS)
	cargo bench --bench core

# The same with AVX-512 hidden from gdrs and from its peers, on Linux.
bench-avx2: build $(VENV)/.bench $(VENV)/.extras
	$(CC) -O2 -shared -fPIC benches/without_avx512.c -o target/without_avx512.so
	LD_PRELOAD=$(abspath target/without_avx512.so) $(BIN)/python -m benches $(GROUPS)

clean:
	rm -rf $(VENV) target dist python/gdrs/*.so

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1" "maturin>=1.9.4,<2"
	touch $@

$(VENV)/.extras: $(VENV)/.base
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --extras cli,dask,plot
	touch $@

$(VENV)/.demo $(VENV)/.test $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install -q --group $*
	touch $@
