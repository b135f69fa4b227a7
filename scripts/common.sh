# Shared by the scripts here. Sourcing it sets $root and changes no directory.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PIP_DISABLE_PIP_VERSION_CHECK=1
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Progress goes to standard error, so that a script's results can be piped.
say() { echo "== $*" >&2; }

die() {
    echo "$*" >&2
    exit 1
}

usage() {
    echo "usage: $0 $*" >&2
    exit 2
}

has() { command -v "$1" >/dev/null; }

# The folder of the environment with PyTorch, JAX and ONNX Runtime.
peers_folder() { realpath -m "${OPWELD_PEERS:-$root/.peers}"; }

# install_extras PREFIX EXTRA...: installs what those extras of pyproject.toml list.
install_extras() {
    local python=$1/bin/python
    shift
    "$python" - "$root/pyproject.toml" "$@" <<'END' |
import pathlib, sys, tomllib

project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]
for extra in sys.argv[2:]:
    print(*project["optional-dependencies"][extra], sep="\n")
END
        xargs -d '\n' "$python" -m pip install --quiet
}

# Prints a checksum of all that the package is built from.
source_checksum() (
    cd "$root"
    find CMakeLists.txt pyproject.toml cmake include ops python src \
        -name __pycache__ -prune -o -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum
)

# install_opweld PREFIX: builds and installs the package, unless the one there is current.
install_opweld() {
    local stamp=$1/opweld.checksum checksum
    checksum=$(source_checksum)
    [[ -x $1/bin/opweld && -f $stamp && $(<"$stamp") == "$checksum" ]] && return
    say "building opweld into $1"
    "$1/bin/python" -m pip install --quiet "$root"
    echo "$checksum" >"$stamp"
}
