import re
from pathlib import Path

from setuptools import find_namespace_packages, setup

ROOT = Path(__file__).parent
(VERSION,) = re.findall(r'__version__ = "(.+)"', (ROOT / "q2_seqembed/__init__.py").read_text())

setup(
    name="q2-seqembed",
    version=VERSION,
    description="A QIIME 2 plugin for machine learning that carries over between 16S studies.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="BSD-3-Clause AND CC-BY-SA-3.0",
    python_requires=">=3.10",
    packages=find_namespace_packages(include=["q2_seqembed*"], exclude=["*__pycache__"]),
    package_data={"": ["*.*"]},
    # qiime2 and q2-types are not on PyPI. No lower bound is above what Debian 12 ships.
    install_requires=[
        "biom-format>=2.1.12",
        "decorator>=4",
        "jinja2>=3",
        "joblib>=1.2",
        "matplotlib>=3.6",
        # core/base/compiled.py uses numba's private cache API, which any minor release may change.
        "numba>=0.59,<0.69",
        "numpy>=1.24",
        "pandas>=1.5",
        "scikit-bio>=0.5.8",
        "scikit-learn>=1.2",
        "scipy>=1.10",
        "sentencepiece>=0.2",
        "threadpoolctl>=3.1",
        "tqdm>=4.64",
    ],
    extras_require={
        # To train an encoder, to use a transformer, or to compute on a GPU.
        "train": [
            "gensim>=4.3",
            # Later releases upgrade click to one that crashes the `qiime` command.
            "huggingface-hub<=1.16.1",
            "safetensors>=0.4",
            "sentence-transformers>=6",
            "tokenizers>=0.21",
            "torch>=2.5",
            "transformers>=5",
        ],
        "test": [
            "hypothesis",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "selenium",
            "packaging",
            "pyyaml",
            "setuptools>=70.1",
        ],
    },
    entry_points={"qiime2.plugins": ["q2-seqembed=q2_seqembed.plugin_setup:plugin"]},
    zip_safe=False,
)
