#!/usr/bin/env bash
# A batch job that outlasts Slurm's time limit: it drains, goes back in the queue, and resumes.
#
#   sbatch [SLURM OPTION...] batch.sbatch MODEL --input FILE --output FILE [OPTION...]
#
#SBATCH --job-name=spillway
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

drained=75
restarts=${SLURM_RESTART_COUNT:-0}

# Only the first run may start over.
options=()
for option in "$@"; do
  [[ $option = --overwrite && $restarts != 0 ]] || options+=("$option")
done

mpirun --bind-to none spillway batch "${options[@]}" &
launcher=$!
trap 'kill -USR1 "$launcher"' USR1
# The signal interrupts `wait`. The last `wait` gets the status of the process that has ended.
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?

[ "$status" = "$drained" ] || exit "$status"
# A time limit too short for any row would otherwise requeue for ever.
if [ "$restarts" -ge "${SPILLWAY_MAX_REQUEUES:-50}" ]; then
  echo "not requeued after $restarts restarts; submit it again, without --overwrite, to resume" >&2
  exit "$drained"
fi
scontrol requeue "$SLURM_JOB_ID"
