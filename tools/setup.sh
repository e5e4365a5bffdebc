# shellcheck shell=bash
# Installs what ./dev's commands lack. Downloads live in the user's cache, shared by all clones.

cache=${SPILLWAY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/spillway}
venv=$cache/venv
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$PWD

say() { printf 'dev: %s\n' "$*" >&2; }

# Whether an environment made from deploy/environment.yml is active. It stands in for apt.
in_conda() {
  [ -f "${CONDA_PREFIX:-/none}/include/ATen/ATen.h" ] && [ -f "$CONDA_PREFIX/include/mpi.h" ]
}

apt_get() {
  local sudo=()
  if [ "$(id -u)" != 0 ]; then
    sudo=(sudo)
    if ! sudo true; then
      say "installing packages needs sudo; docs/deployment.md shows how to build without it"
      exit 1
    fi
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

need_packages() {
  in_conda && return
  if ! command -v apt-get >/dev/null; then
    say "no apt-get here; assuming the equivalents of these are installed: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] && return
  say "installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# need GROUP: the system and Python packages listed for build, test or bench.
need() {
  local packages=tools/packages-$1.txt requirements=tools/requirements-$1.txt list
  if [ -f "$packages" ]; then
    mapfile -t list <"$packages"
    need_packages "${list[@]}"
  fi
  local stamp
  stamp=$venv/installed-$(sha256sum <"$requirements" | cut -c1-16)
  [ -f "$stamp" ] && return
  say "installing $requirements into $venv"
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile -r "$requirements" >&2
  touch "$stamp"
}

# Prints the folder that holds libtorch's include/ and lib/.
torch_folder() {
  if in_conda; then
    echo "$CONDA_PREFIX"
  else
    "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib") + "/torch")'
  fi
}

# Prints the newest LLVM version that the distribution packages.
newest_llvm() {
  [ -n "$(apt-cache pkgnames clang-format-)" ] || apt_get update
  apt-cache pkgnames clang-tidy- | sed 's/.*-//' | sort -n | tail -n 1
}
