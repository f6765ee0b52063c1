# Each target finds or installs what it needs; see scripts/setup.sh.
#
# REDIS_SERVER  a server's path, or a release such as redis-7.2, redis-8.8, valkey-9.1 (default: one on PATH)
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

MAVEN := mvn --batch-mode --quiet
SHOP := examples/spring/target/shop.jar
JAVA_CLIENTS := tests/clients/java/target/clients.jar
GO_CLIENTS := tests/clients/go/target/clients
# Leaves the shell in the Go module, with Go's own tools on PATH.
IN_GO = go=$$($(SETUP) go tests/clients/go); export PATH=$$($$go env GOROOT)/bin:$$PATH CGO_ENABLED=0; cd tests/clients/go

.PHONY: build run cluster test test-unit test-module test-clients test-packaging demo soak sanitize fuzz bench
.PHONY: client-apps demo-apps lint lint-tools install dist clean

build:
	@$(SETUP) build
	cargo build --release --locked

run: build
	@$(FIND_SERVER); scripts/run.sh "$$REDIS_SERVER" $(LIBRARY) $(PORT)

test: test-unit test-module

test-unit: build
	cargo test --locked --quiet

test-module: build
	@$(FIND_SERVER); $(call python) -m pytest -n 3 tests/module $(ARGS)

cluster: build
	@$(FIND_SERVER); $(call python) scripts/cluster.py

$(SHOP): examples/spring/pom.xml $(shell find examples/spring/src)
$(JAVA_CLIENTS): tests/clients/java/pom.xml $(shell find tests/clients/java/src examples/spring/src)
$(SHOP) $(JAVA_CLIENTS):
	@$(SETUP) java
	rm -rf $(@D)
	$(MAVEN) -f $(dir $(@D))pom.xml package

$(GO_CLIENTS): $(wildcard tests/clients/go/*.go tests/clients/go/go.*)
	$(IN_GO); go build -o target/clients .

client-apps: $(JAVA_CLIENTS) $(GO_CLIENTS)
	@$(SETUP) python tests/requirements.txt tests/clients/requirements.txt >/dev/null
	@$(SETUP) node tests/clients
	@$(SETUP) node examples
	@$(SETUP) program sidekiq ruby-sidekiq
	@$(SETUP) program promtool prometheus
	@$(SETUP) program prometheus-redis-exporter prometheus-redis-exporter

test-clients: build client-apps
	@$(FIND_SERVER); $(call python) -m pytest -n 2 tests/clients $(ARGS)

test-packaging: build
	@$(FIND_SERVER); $(call python) -m pytest tests/packaging $(ARGS)

demo-apps: $(SHOP)
	@$(SETUP) node examples

demo: build demo-apps
	@$(FIND_SERVER); $(call python,examples/requirements.txt) examples/demo.py

soak: build
	@$(FIND_SERVER); export SOAK_SECONDS=$(or $(SECONDS_EACH),300); $(call python) -m pytest -s --timeout 0 --show-capture no tests/soak $(ARGS)

# Takes a REDIS_SERVER that was built with AddressSanitizer, and builds the module with it too.
sanitize:
	@$(SETUP) build
	RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt" cargo +nightly build --release --locked --target $(HOST)
	@$(FIND_SERVER); export REDIS_NS_LIBRARY=$(TARGET)/$(HOST)/release/libredis_ns.so ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0; \
		$(call python) -m pytest -n 2 tests/module $(ARGS)

fuzz:
	@$(SETUP) build
	@command -v cargo-fuzz >/dev/null || cargo install cargo-fuzz --locked
	mkdir -p fuzz/corpus/registry && cp src/tenants/registry-v*.txt fuzz/corpus/registry/
	$(foreach target,$(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs))), \
		cargo +nightly fuzz run $(target) -- -max_total_time=$(or $(SECONDS_EACH),60) \
		$(addprefix -dict=,$(wildcard fuzz/$(target).dict)) $(ARGS);)

bench: build
	cargo build --release --locked --manifest-path bench/load/Cargo.toml --target-dir bench/load/target
ifneq ($(filter --full,$(ARGS)),)
	@$(SETUP) program nutcracker nutcracker
	$(eval export KVROCKS := $(shell $(SETUP) conda kvrocks)/kvrocks)
endif
	@$(FIND_SERVER); export PATH=$$PATH:/usr/sbin; $(call python,bench/requirements.txt) bench/main.py $(ARGS)

lint-tools:
	@$(SETUP) build
	@$(SETUP) program clang-format clang-format
	@$(SETUP) python .ci/requirements.txt examples/requirements.txt bench/requirements.txt >/dev/null
	@$(SETUP) node .ci

# The Java builds are lints too: their compiler treats every warning as an error.
lint: lint-tools $(SHOP) $(JAVA_CLIENTS)
	for crate in . bench/load fuzz; do cargo fmt --check --manifest-path $$crate/Cargo.toml; done
	clang-format --dry-run --Werror bench/*.c tests/harness/*.c
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --manifest-path bench/load/Cargo.toml --target-dir $(TARGET) -- -D warnings
	RUSTFLAGS="--cfg fuzzing" cargo clippy --locked --manifest-path fuzz/Cargo.toml -- -D warnings
	@python=$$($(SETUP) python); set -x; \
		$$python -m ruff format --check .; $$python -m ruff check .; \
		$$python -m mypy bench/*.py scripts/*.py examples/demo.py; \
		for example in examples/*/expected.txt; do $$python -m mypy $$(dirname $$example)/*.py; done
	.ci/node_modules/.bin/biome ci --error-on-warnings
	for project in examples/spring tests/clients/java; do $(MAVEN) -f $$project/pom.xml fmt:check; done
	$(IN_GO); diff=$$(gofmt -d .); [ -z "$$diff" ] || { echo "$$diff"; exit 1; }; go vet .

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
	rm -rf dist $(dir $(SHOP) $(JAVA_CLIENTS) $(GO_CLIENTS))
