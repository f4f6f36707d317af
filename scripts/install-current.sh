#!/usr/bin/env bash
# Make build/current: today's framework (rachis) with the official distribution's library versions.
# It has the Artifact API but no command line. It borrows Debian's q2-types, and the large packages
# of .venv, so run `make install` first.
set -euo pipefail
cd -P "$(dirname "$0")/.."
python=build/current/bin/python

[[ -x $python ]] || /usr/bin/python3 -m venv build/current
packages=$($python -c 'import site; print(site.getsitepackages()[0])')
ln -sfn /usr/lib/python3/dist-packages/q2_types* "$PWD"/tests/current/{qiime2,linked_sequence}.py \
    "$packages"
.venv/bin/python -c 'import site; print(site.getsitepackages()[0])' >"$packages/borrowed.pth"
$python -m pip install --quiet --no-compile rachis==2026.4.0 parsl==2026.2.23 numpy==2.4.2 pandas==2.3.3 \
    scipy==1.17.1 scikit-learn==1.7.1 scikit-bio==0.7.2 biom-format==2.1.17 numba==0.66.0 \
    click==8.1.8 ijson jinja2 matplotlib
$python -m pip install --quiet --no-compile -e '.[train,test]'
