#!/usr/bin/env bash
# Make build/oldest: Python 3.10 with the library versions of QIIME 2 2024.10, and the plugin's
# default install, which has no torch. The framework is the oldest on PyPI, rachis 2026.1. It has the
# Artifact API but no command line, and borrows Debian's q2-types. Needs micromamba.
set -euo pipefail
cd -P "$(dirname "$0")/.."
python=build/oldest/bin/python

[[ -x $python ]] || micromamba create -qy -p "$PWD/build/oldest" -c conda-forge python=3.10 pip
packages=$($python -c 'import site; print(site.getsitepackages()[0])')
ln -sfn /usr/lib/python3/dist-packages/q2_types* "$PWD"/tests/current/{qiime2,linked_sequence}.py \
    "$packages"
$python -m pip install --quiet --no-compile rachis==2026.1.0 parsl==2026.2.23 numpy==1.26.4 \
    pandas==2.2.2 scipy==1.13.0 scikit-learn==1.4.2 scikit-bio==0.6.0 matplotlib==3.8.4 \
    numba==0.59.1 click==8.1.7 ijson -e '.[test]'
