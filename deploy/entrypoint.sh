#!/usr/bin/env bash
# The image's entry point. `serve` alone is how SageMaker starts a container; any other arguments are
# a Spillway command.
set -uo pipefail

drained=75
if [ "$*" = serve ]; then
  read -ra options <<<"${SPILLWAY_OPTIONS:-}"
  set -- serve "${SPILLWAY_MODEL:-/opt/ml/model}" --sagemaker --host "${SPILLWAY_HOST:-0.0.0.0}" \
    --port "${SAGEMAKER_BIND_TO_PORT:-8080}" "${options[@]}"
  drained=0
fi

# No exec, because PID 1 ignores signals that it has no handler for.
spillway "$@" <&0 &
child=$!

trap 'kill -USR1 "$child"' USR1
# With several GPUs the child becomes mpirun, which answers SIGTERM by killing its ranks.
case ${1:-} in
  batch | serve) trap 'kill -USR1 "$child"' TERM INT ;;
  *) trap 'kill -TERM "$child"' TERM INT ;;
esac
while kill -0 "$child" 2>/dev/null; do wait "$child"; done
wait "$child"
status=$?
exit $((status == 75 ? drained : status))
