#!/usr/bin/env bash
# Runs a throwaway server with the module, on loopback, until Ctrl-C. Usage: run.sh SERVER LIBRARY PORT
set -euo pipefail
server=$1 library=$2 port=$3

cli=$(dirname "$server")/redis-cli
[ -x "$cli" ] || cli=redis-cli
directory=$(mktemp -d)
"$server" --bind 127.0.0.1 --port "$port" --dir "$directory" --save '' --loglevel warning --loadmodule "$library" &
pid=$!
trap 'kill $pid 2>/dev/null; wait $pid || true; rm -rf "$directory"' EXIT

sleep 0.5
kill -0 $pid 2>/dev/null || { echo "The server did not start. If port $port is taken: make run PORT=6400" >&2; exit 1; }
cat <<EOF

The server is up, and Ctrl-C stops it. In another terminal:

  $cli -p $port

  NS.SET greeting hello             stored as default:greeting
  NS.SHADOW HSET h f v              stored as shadow:h, for two hours
  TTL shadow:h
  NS.TENANT CREATE acme             shows the tenant's secret once
  AUTH acme <that secret>
  SET greeting hi                   stored as acme:greeting (on Redis 7.0: NS.SET)
  KEYS *                            acme's keys alone (on Redis 7.0: NS.KEYS)

EOF
wait $pid
