# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, finds CUDA, configures a preset.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
readonly oldest_cuda=12.3

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the calling script and exits with status $1.
usage() {
  sed -n '/^# shellcheck/q; 2,$s/^# //p' "$0" >&$(($1 == 0 ? 1 : 2))
  exit "$1"
}

# Whether version $1 is $2 or later.
at_least() { printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# A failure is a warning, since the same software may have come by another route. What is really
# absent is named by the step that needs it.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *' installed'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update || true # one broken source need not stop the rest
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
    say "warning: could not install ${missing[*]} (that needs apt, and root or sudo)"
}

install_build_packages() {
  install_packages g++ cmake ninja-build pkgconf libhwloc-dev libfmt-dev libcli11-dev \
    nlohmann-json3-dev nettle-dev libgtest-dev libgmock-dev libucx-dev libpmix-dev
}

# For the Open MPI component, the programs that test it, and the tests of launchers.
install_mpi_packages() {
  install_packages libopenmpi-dev openmpi-bin python3-mpi4py hpcc iproute2 mpich
}

# For the sanitizers: clang compiles them in half of g++'s time. llvm names the lines in a report.
install_clang_packages() { install_packages clang-22 libclang-rt-22-dev llvm-22; }

# Into build/venv.
install_python_packages() {
  install_packages python3-venv ca-certificates
  [[ -x $root/build/venv/bin/pip ]] || python3 -m venv "$root/build/venv"
  "$root/build/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

has_gpu() {
  [[ ${CUDA_VISIBLE_DEVICES-0} != @(|-*) && $(nvidia-smi -L 2>/dev/null) == *'GPU 0'* ]]
}

# The newest CUDA that the driver supports; empty without a GPU.
driver_cuda() {
  if has_gpu; then nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version *: *\([0-9][0-9.]*\).*/\1/p'; fi
}

nvcc_version() { "$1" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\).*/\1/p'; }

# Exports CUDACXX, if some nvcc is new enough and its programs run on this driver, as those of
# the driver's major version do.
find_toolkit() {
  local nvcc version driver
  driver=$(driver_cuda)
  for nvcc in "${CUDACXX:-}" nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" \
    "$root/build/cuda/bin/nvcc"; do
    nvcc=$(command -v "$nvcc") || continue
    version=$(nvcc_version "$nvcc") || continue
    if at_least "$version" $oldest_cuda && at_least "${driver:-$version}" "${version%%.*}"; then
      export CUDACXX=$nvcc
      return 0
    fi
    say "not using $nvcc: it is CUDA $version, and Tutti needs $oldest_cuda or later" \
      ${driver:+"on this CUDA $driver driver"}
  done
  return 1
}

# Installs packages from conda-forge into the prefix $1: with all that they need or, after --alone,
# only the first. The solver, rattler, needs no conda.
install_from_conda() {
  install_python_packages 'py-rattler>=0.20,<1'
  rm -rf "$1"
  "$root/build/venv/bin/python" - "$@" <<'PYTHON'
import asyncio, pathlib, sys, tempfile
import rattler

async def install(prefix, *wanted):
    alone = wanted[0] == "--alone"
    packages = await rattler.solve(
        ["conda-forge"], wanted[alone:], virtual_packages=rattler.VirtualPackage.detect())
    packages = [p for p in packages if not alone or p.name.normalized == wanted[1].split()[0]]
    with tempfile.TemporaryDirectory(dir=pathlib.Path(prefix).parent) as cache:
        await rattler.install(packages, prefix, cache_dir=pathlib.Path(cache), show_progress=False)

asyncio.run(install(*sys.argv[1:]))
PYTHON
}

# Into build/ucc, where the drop-in's build finds them. Debian and Ubuntu lack them.
install_ucc_headers() {
  [[ -f $root/build/ucc/include/ucc/api/ucc.h ]] || install_from_conda "$root/build/ucc" --alone 'ucc 1.8.*' ||
    say "warning: could not install UCC's headers, so the drop-in is left out"
}

# Into build/nccl, unless the toolkit or the system has it: nccl.h comes only with all of NCCL.
install_nccl_header() {
  local folder
  find_toolkit 2>/dev/null || has_gpu || return 0
  for folder in "$(dirname "$(readlink -f "${CUDACXX:-.}")")/.." /usr /usr/local "$root/build/nccl"; do
    [[ ! -f $folder/include/nccl.h ]] || return 0
  done
  install_from_conda "$root/build/nccl" --alone 'nccl 2.32.*' ||
    say "warning: could not install NCCL's header, so its drop-in is left out"
}

# Into build/cuda, from conda-forge: the distributions' toolkits are too old, and NVIDIA's wheels
# hold no nvcc before CUDA 13.
install_toolkit() {
  local newest packages=(cuda-nvcc-impl cuda-cudart-static)
  newest=$(driver_cuda)
  newest=${newest:-13.0}
  at_least "$newest" $oldest_cuda ||
    die "the driver supports CUDA $newest and Tutti needs $oldest_cuda: update the driver," \
      "or set CUDA_VISIBLE_DEVICES= to use host memory"
  say "installing a CUDA toolkit (at most $newest) into $root/build/cuda"
  if at_least "$newest" 12.4; then packages+=(cuda-nvtx-dev); fi # 12.3 may have no build of it
  install_from_conda "$root/build/cuda" "cuda-version >=$oldest_cuda,<=$newest" "${packages[@]}"
  find_toolkit 2>/dev/null || die "no usable nvcc came with the toolkit in $root/build/cuda"
}

build_folder() {
  case $1 in
    release | strict) echo "$root/build" ;;
    *) echo "$root/build-$1" ;;
  esac
}

# Configures preset $1, with CUDA if there is a toolkit or a GPU.
configure() {
  local cache options=()
  cache=$(build_folder "$1")/CMakeCache.txt
  install_build_packages
  if [[ $1 != nocuda ]] && { find_toolkit || has_gpu; }; then
    find_toolkit 2>/dev/null || install_toolkit
    if [[ $(nvcc_version "$CUDACXX") == 12.3 && -z ${CUDAHOSTCXX:-} ]]; then
      install_packages g++-12 # the newest that this nvcc accepts
      export CUDAHOSTCXX=g++-12
    fi
    options=(-DTUTTI_CUDA=ON)
    # CMake can change neither the compiler nor the generator of a folder that it has configured.
    [[ $(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' "$cache" 2>/dev/null) -ef $CUDACXX ]] ||
      options+=(--fresh)
  else
    options=(-DTUTTI_CUDA=OFF)
  fi
  if [[ $1 == *san && -z ${CXX:-} ]]; then
    install_clang_packages
    if command -v clang++-22 >/dev/null; then local -x CC=clang-22 CXX=clang++-22; fi
  fi
  grep -qsx CMAKE_GENERATOR:INTERNAL=Ninja "$cache" || options+=(--fresh)
  cmake -S "$root" --preset "$1" "${options[@]}"
}

# Configures preset $1 and builds the targets that follow, or all.
build() {
  configure "$1"
  cmake --build "$(build_folder "$1")" --parallel "$jobs" -- "${@:2}"
}
