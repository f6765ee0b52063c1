# Each target finds or installs what it needs; see scripts/setup.sh.
#
# REDIS_SERVER  a server's path, or redis-7.0, redis-7.2, redis-8.8, valkey-9.1 (default: one on PATH)
# ARGS          passed on to pytest, the benchmark, the soak or the fuzzer

PORT ?= 6379
PREFIX ?= /usr/local

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
SETUP := scripts/setup.sh
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LIBRARY := $(TARGET)/release/libredis_ns.$(if $(filter Darwin,$(shell uname)),dylib,so)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DIST := redis-ns-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

# Sets the two variables by which tests, examples and benchmarks find the server and the module.
FIND_SERVER = REDIS_SERVER=$$($(SETUP) server $(REDIS_SERVER)); export REDIS_SERVER REDIS_NS_LIBRARY=$(LIBRARY)
python = python=$$($(SETUP) python tests/requirements.txt $(1)); PYTHONPATH=tests $$python

.PHONY: build run test lint install dist clean

build:
	@$(SETUP) build
	cargo build --release --locked

run: build
	@$(FIND_SERVER); scripts/run.sh "$$REDIS_SERVER" $(LIBRARY) $(PORT)

test: build
	cargo test --locked --quiet
	@$(FIND_SERVER); $(call python) -m pytest -n 2 tests/module $(ARGS)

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
