#!/bin/sh
# The archive's bin/spillway. A rank must load the MPI library that belongs to its launcher, and that
# library knows the cluster's network, so the archive's own copy only stands in for a lone process.
lib=$(dirname "$(readlink -f "$0")")/../lib/spillway

search() { export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$1"; }

use_mpi_beside() {
  [ -n "$1" ] || return 1
  prefix=${1%/bin/*}
  for library in "$prefix"/lib*/libmpi.so.40 "$prefix"/lib/*-linux-gnu/libmpi.so.40; do
    [ -e "$library" ] || continue
    [ "$prefix" = /usr ] || search "${library%/*}"
    return 0
  done
  return 1
}

parent=$(readlink "/proc/$PPID/exe")
case ${parent##*/} in
  orterun | orted | prte | prterun | prted) use_mpi_beside "$parent" ;;
  *) false ;;
esac ||
  use_mpi_beside "$(readlink -f "$(command -v mpirun)")" ||
  [ -n "${OMPI_COMM_WORLD_SIZE-}${PMIX_RANK-}${PMI_RANK-}" ] ||
  search "$lib/mpi"

exec "$lib/spillway" "$@"
