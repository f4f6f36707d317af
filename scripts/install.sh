#!/usr/bin/env bash
# Install the plugin, its training libraries and its test tools with PYTHON: an active QIIME 2
# environment's, or .venv/bin/python, which is built on Debian 12's QIIME 2. Further arguments name
# Debian packages.
set -euo pipefail
python=${1:?usage: install.sh PYTHON [PACKAGE...]}
shift
cd -P "$(dirname "$0")/.."

install_debian() {
    local package missing=() sudo=()
    for package; do
        [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

if [[ $python == "$PWD/.venv/bin/python" ]]; then
    if ! command -v apt-get >/dev/null; then
        echo "Activate a QIIME 2 environment first: only on Debian 12 can one be made here." >&2
        exit 1
    fi
    # Without OpenBLAS, Debian's numpy multiplies matrices some twenty times slower.
    install_debian qiime q2cli q2-types q2templates python3-venv libopenblas0-pthread "$@"
    [[ -x $python ]] || /usr/bin/python3 -m venv --system-site-packages .venv
    # numba cannot be imported beside Debian's coverage 6.5.
    "$python" -m pip install --quiet -c scripts/debian-constraints.txt 'coverage>=7.6.1' -e '.[train,test]'
    cat >.venv/bin/qiime <<'SCRIPT'
#!/bin/sh
# q2cli caches its list of plugins under CONDA_PREFIX.
CONDA_PREFIX=$(dirname "$(dirname "$(readlink -f "$0")")")
export CONDA_PREFIX
# q2cli opens artifacts before it loads any plugin, and this lets it open newer ones.
case "$*" in *.qz[av]*) preamble='import q2_seqembed.plugin.compat' ;; *) preamble=pass ;; esac
exec "$CONDA_PREFIX/bin/python" -P -c "$preamble; from q2cli.__main__ import qiime; qiime(prog_name='qiime')" "$@"
SCRIPT
    chmod +x .venv/bin/qiime
else
    # Pin every installed package, so that pip changes none of the environment's versions.
    pins=$(mktemp)
    trap 'rm -f "$pins"' EXIT
    "$python" -m pip list --format=freeze --exclude q2-seqembed >"$pins"
    extras=train,test
    # QIIME 2 runs as an Intel program on every Mac, and PyPI's torch for those is too old.
    if [[ $("$python" -c 'import sysconfig; print(sysconfig.get_platform())') == macosx*x86_64 ]] &&
        ! grep -qi '^torch==' "$pins"; then
        echo "Skipping the training libraries. To add them on a Mac, see docs/install.md." >&2
        extras=test
    fi
    "$python" -m pip install --quiet -c "$pins" -e ".[$extras]"
fi
"$(dirname "$python")/qiime" dev refresh-cache
"$python" -m compileall -q q2_seqembed
"$python" -m q2_seqembed.plugin.warm_up
