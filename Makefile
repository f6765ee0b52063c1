# Each target finds or installs what it needs; see scripts/setup.sh.
#
# REDIS_SERVER  a server's path, or redis-7.0, redis-7.2, redis-8.8, valkey-9.1 (default: one on PATH)
# SECONDS_EACH  how long the soak and each fuzzer run
# ARGS          passed on to pytest, the benchmark, the soak or the fuzzer

PORT ?= 6379
PREFIX ?= /usr/local

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
SETUP := scripts/setup.sh
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LIBRARY := $(TARGET)/release/libredis_ns.$(if $(filter Darwin,$(shell uname)),dylib,so)
HOST = $(shell rustc -vV | sed -n 's/^host: //p')
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DIST := redis-ns-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

# Sets the two variables by which tests, examples and benchmarks find the server and the module.
FIND_SERVER = REDIS_SERVER=$$($(SETUP) server $(REDIS_SERVER)); export REDIS_SERVER REDIS_NS_LIBRARY=$(LIBRARY)
python = python=$$($(SETUP) python tests/requirements.txt $(1)); PYTHONPATH=tests $$python

.PHONY: build run cluster test test-clients test-packaging demo soak sanitize fuzz bench lint install dist clean

build:
	@$(SETUP) build
	cargo build --release --locked

run: build
	@$(FIND_SERVER); scripts/run.sh "$$REDIS_SERVER" $(LIBRARY) $(PORT)

test: build
	cargo test --locked --quiet
	@$(FIND_SERVER); $(call python) -m pytest -n 2 tests/module $(ARGS)

cluster: build
	@$(FIND_SERVER); $(call python) scripts/cluster.py

test-clients: build
	@$(SETUP) node tests/clients
	@$(SETUP) program sidekiq ruby-sidekiq
	@$(SETUP) program promtool prometheus
	@$(SETUP) program prometheus-redis-exporter prometheus-redis-exporter
	@$(FIND_SERVER); $(call python,tests/clients/requirements.txt) -m pytest -n 2 tests/clients $(ARGS)

test-packaging: build
	@$(FIND_SERVER); $(call python) -m pytest tests/packaging $(ARGS)

demo: build
	@$(SETUP) node examples
	@$(FIND_SERVER); $(call python,examples/requirements.txt) examples/demo.py

soak: build
	@$(FIND_SERVER); export SOAK_SECONDS=$(or $(SECONDS_EACH),300); $(call python) -m pytest -s --timeout 0 --show-capture no tests/soak $(ARGS)

# Takes a REDIS_SERVER that was built with AddressSanitizer, and builds the module with it too.
sanitize:
	@$(SETUP) build
	RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt" cargo +nightly build --release --locked --target $(HOST)
	@$(FIND_SERVER); export REDIS_NS_LIBRARY=$(TARGET)/$(HOST)/release/libredis_ns.so ASAN_OPTIONS=detect_leaks=0; \
		$(call python) -m pytest -n 2 tests/module $(ARGS)

fuzz:
	@$(SETUP) build
	@command -v cargo-fuzz >/dev/null || cargo install cargo-fuzz --locked
	mkdir -p fuzz/corpus/registry && cp src/tenants/registry-v1.txt fuzz/corpus/registry/
	cargo +nightly fuzz run rewrite -- -max_total_time=$(or $(SECONDS_EACH),60) -dict=fuzz/rewrite.dict $(ARGS)
	cargo +nightly fuzz run registry -- -max_total_time=$(or $(SECONDS_EACH),60) $(ARGS)

bench: build
	cargo build --release --locked --manifest-path bench/load/Cargo.toml --target-dir bench/load/target
ifneq ($(filter --full,$(ARGS)),)
	@$(SETUP) program nutcracker nutcracker
	$(eval export KVROCKS := $(shell $(SETUP) conda kvrocks)/kvrocks)
endif
	@$(FIND_SERVER); export PATH=$$PATH:/usr/sbin; $(call python,bench/requirements.txt) bench/main.py $(ARGS)

lint:
	@$(SETUP) build
	for crate in . bench/load fuzz; do cargo fmt --check --manifest-path $$crate/Cargo.toml; done
	@$(SETUP) program clang-format clang-format
	clang-format --dry-run --Werror bench/*.c tests/harness/*.c
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --manifest-path bench/load/Cargo.toml --target-dir $(TARGET) -- -D warnings
	RUSTFLAGS="--cfg fuzzing" cargo clippy --locked --manifest-path fuzz/Cargo.toml -- -D warnings
	@python=$$($(SETUP) python .ci/requirements.txt examples/requirements.txt bench/requirements.txt); set -x; \
		$$python -m ruff format --check .; $$python -m ruff check .; \
		$$python -m mypy bench/*.py scripts/*.py examples/demo.py; \
		for example in examples/*/app.py; do $$python -m mypy $$example; done

install: build
	install -d "$(DESTDIR)$(PREFIX)/lib/redis/modules" "$(DESTDIR)$(PREFIX)/share/doc/redis-ns"
	install -m 755 $(LIBRARY) "$(DESTDIR)$(PREFIX)/lib/redis/modules/"
	install -m 644 redis.conf.example LICENSE "$(DESTDIR)$(PREFIX)/share/doc/redis-ns/"

dist: build
	rm -rf dist/$(DIST)
	mkdir -p dist/$(DIST)
	cp -R $(LIBRARY) redis.conf.example LICENSE README.md CHANGELOG.md docs monitoring dist/$(DIST)/
	tar -czf dist/$(DIST).tar.gz -C dist $(DIST)

clean:
	cargo clean
	rm -rf dist
