# Sourced by the other scripts. `prepare [EXTRA]` leaves $venv holding an editable install of this checkout.
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=${NETLAP_VENV:-$root/.venv}

prepare() {
    extra=${1:-}
    stamp=$venv/installed-${extra:-base}
    wanted="$root $(cksum <"$root/pyproject.toml")"
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return 0

    if [ ! -x "$venv/bin/pip" ]; then
        python=${PYTHON:-python3}
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || {
            echo "netlap needs Python 3.10 or later; set PYTHON to one" >&2
            exit 2
        }
        "$python" -m venv "$venv" >&2 || {
            echo "could not make a virtual environment; on Debian and Ubuntu, install python3-venv" >&2
            exit 2
        }
    fi
    echo "installing netlap${extra:+[$extra]} into $venv" >&2
    # A 32-bit system on a 64-bit ARM kernel calls itself aarch64, so pip would try to build llvmlite.
    personality=
    if [ "$(uname -m)" = aarch64 ] && [ "$(getconf LONG_BIT)" = 32 ]; then personality=linux32; fi
    $personality "$venv/bin/python" -m pip install --quiet --editable "$root${extra:+[$extra]}" >&2
    echo "$wanted" >"$stamp"
}

# `conda_forge FOLDER PACKAGE...` makes an environment of conda-forge's packages.
conda_forge() {
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "$(basename -- "$0"): this needs micromamba, mamba or conda on the PATH" >&2
        exit 2
    }
    "$installer" create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >&2
}
