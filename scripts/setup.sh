#!/usr/bin/env bash
# Finds or installs what the Makefile needs. Paths go to standard output, all else to standard error.
#
#   setup.sh build              a C compiler and libclang
#   setup.sh server [NAME]      prints the path of a server; NAME is a path, or such as redis-7.2, valkey-9.1
#   setup.sh python FILE...     prints the path of a Python that has these requirements
#   setup.sh node DIRECTORY     installs the packages of that directory
#   setup.sh java               a JDK and Maven
#   setup.sh go MODULE          prints the path of a Go that is recent enough for that directory
#   setup.sh program NAME PACKAGE
#                               installs a system package unless NAME is on PATH
#   setup.sh conda PACKAGE      prints the bin directory of a conda-forge package
set -euo pipefail

cache=${REDIS_NS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/redis-ns}
default_server=redis-8.8

say() { echo "setup: $*" >&2; }
fail() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
at_least() { printf '%s\n' "$1" "$2" | sort -C -V; }

# Takes the package's name for apt, and then for dnf and Homebrew where those differ.
system_install() {
    local sudo=()
    [ "$(id -u)" = 0 ] || ! have sudo || sudo=(sudo)
    if have apt-get; then
        say "installing $1 with apt-get"
        "${sudo[@]}" apt-get update -qq &&
            "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
    elif have dnf; then
        say "installing ${2:-$1} with dnf"
        "${sudo[@]}" dnf install -y -q "${2:-$1}"
    elif have brew; then
        say "installing ${3:-$1} with Homebrew"
        brew install "${3:-$1}"
    else
        false
    fi >&2 || fail "could not install $1; install it with your package manager and try again"
}

conda_tool() { command -v micromamba || command -v mamba || command -v conda; }

# Takes a name for the environment and a package specification.
conda_install() {
    local prefix=$cache/servers/$1
    if ! compgen -G "$prefix/conda-meta/${2%%=*}-*.json" >/dev/null; then
        conda_tool >/dev/null || fail "$2 comes from conda-forge; install micromamba or conda and try again"
        say "installing $2 from conda-forge into $prefix"
        rm -rf "$prefix"
        "$(conda_tool)" create -q -y -p "$prefix" --override-channels -c conda-forge "$2" >&2 || fail "could not install $2"
    fi
    echo "$prefix/bin"
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
        compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || compgen -G '/usr/lib*/libclang.so' >/dev/null
}

build() {
    have cargo || fail "Rust is missing; install it with rustup (https://rustup.rs)"
    have cc || system_install gcc
    has_libclang || system_install libclang-dev clang-devel llvm
}

version_of() { "$1" --version | sed -E 's/.* v=([0-9]+\.[0-9]+).*/\1/'; }
is_recent() { at_least 7.2 "$(version_of "$1")"; }

named_server() {
    case $1 in
    redis-7.0) # conda-forge's is too old a patch release; Debian 12 and Ubuntu 24.04 have it.
        [ -x /usr/bin/redis-server ] || system_install redis-server
        [ "$(version_of /usr/bin/redis-server)" = 7.0 ] || fail "this system's redis-server is not 7.0"
        echo /usr/bin/redis-server ;;
    redis-[0-9]* | valkey-[0-9]*)
        local bin
        bin=$(conda_install "$1" "${1%%-*}-server=${1#*-}") || exit
        echo "$bin/${1%%-*}-server" ;;
    *) command -v "$1" || fail "REDIS_SERVER=$1 is no program, nor a name such as redis-7.2 or valkey-9.1" ;;
    esac
}

server() {
    if [ -n "${1:-}" ]; then
        named_server "$1"
        return
    fi
    local found
    found=$(command -v redis-server || command -v valkey-server || true)
    if [ -n "$found" ] && is_recent "$found"; then
        echo "$found"
    elif conda_tool >/dev/null; then
        [ -z "$found" ] || say "$found is older than 7.2 and cannot confine plain commands; using $default_server"
        named_server $default_server
    else
        [ -n "$found" ] || system_install redis-server redis redis
        command -v redis-server || command -v valkey-server
    fi
}

python() {
    local venv=$cache/venv file stamp
    have python3 || system_install python3
    python3 -c 'import ensurepip' 2>/dev/null || system_install python3-venv python3 python
    [ -x "$venv/bin/python" ] || python3 -m venv --clear "$venv"
    for file; do
        stamp=$venv/installed-$(cksum <"$file" | cut -d' ' -f1)
        if [ ! -e "$stamp" ]; then
            say "installing the Python packages of $file into $venv"
            "$venv/bin/python" -m pip install -q -r "$file" >&2
            touch "$stamp"
        fi
    done
    echo "$venv/bin/python"
}

node_packages() {
    have npm || system_install npm npm node
    if [ ! "$1/node_modules/.package-lock.json" -nt "$1/package-lock.json" ]; then
        say "installing the npm packages of $1"
        (cd "$1" && npm ci --silent --no-audit --no-fund) >&2
    fi
}

java_tools() {
    have javac || system_install default-jdk-headless java-devel openjdk
    at_least 17 "$(javac -version 2>&1 | sed -n 's/^javac //p')" || fail "the JDK on PATH is too old; install 17 or later"
    have mvn || system_install maven
}

# Distributions' Go is often older than the libraries ask for.
go_tool() {
    local needed bin
    needed=$(sed -n 's/^go //p' "$1/go.mod")
    if have go && at_least "go$needed" "$(go env GOVERSION)"; then
        command -v go
    else
        bin=$(conda_install "go-${needed%.*}" "go-nocgo=${needed%.*}") || exit
        echo "$bin/go"
    fi
}

case ${1:-} in
build) build ;;
server) server "${2:-}" ;;
python) python "${@:2}" ;;
node) node_packages "$2" ;;
java) java_tools ;;
go) go_tool "$2" ;;
program) have "$2" || system_install "$3" ;;
conda) conda_install "$2" "$2" ;;
*) fail "usage: see the top of $0" ;;
esac
