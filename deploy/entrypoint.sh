#!/usr/bin/env bash
# The image's entry point. `serve` alone is how SageMaker starts a container; any other words are a
# Spillway command.
set -uo pipefail

[ "$*" = serve ] || exec spillway "$@"

read -ra options <<<"${SPILLWAY_OPTIONS:-}"
# SageMaker checks its callers itself, and passes no key on.
[ -n "${SPILLWAY_API_KEY:-}" ] || options+=(--no-auth)
spillway serve "${SPILLWAY_MODEL:-/opt/ml/model}" --host "${SPILLWAY_HOST:-0.0.0.0}" \
  --port "${SAGEMAKER_BIND_TO_PORT:-8080}" "${options[@]}" &
server=$!

# With several GPUs the server becomes mpirun, which answers SIGTERM by killing its ranks.
trap 'kill -USR1 "$server"' TERM INT
while kill -0 "$server" 2>/dev/null; do wait "$server"; done
wait "$server"
status=$?

drained=75
[ "$status" = "$drained" ] || exit "$status"
