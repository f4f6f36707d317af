context:
  version: 0.1.0.dev0

package:
  name: q2-seqembed
  version: ${{ version }}

source:
  path: ..

build:
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation

requirements:
  host:
    - python >=3.10
    - pip
    - setuptools >=64
  run:
    - python >=3.10
    - qiime2 >=2022.11
    - q2-types >=2022.11
    - biom-format >=2.1.12
    - decorator >=4
    - gensim >=4.3
    - huggingface_hub <=1.16.1
    - jinja2 >=3
    - joblib >=1.2
    - matplotlib-base >=3.6
    # core/base/compiled.py uses numba's private cache API, which any minor release may change.
    - numba >=0.59,<0.69
    - numpy >=1.24
    - pandas >=1.5
    - pytorch >=2.5
    - safetensors >=0.4
    - scikit-bio >=0.5.8
    - scikit-learn >=1.2
    - scipy >=1.10
    - sentence-transformers >=6
    - sentencepiece >=0.2
    - threadpoolctl >=3.1
    - tokenizers >=0.21
    - tqdm >=4.64
    - transformers >=5

tests:
  - python:
      imports:
        - q2_seqembed.plugin_setup
      pip_check: false

about:
  summary: A QIIME 2 plugin for machine learning that carries over between 16S studies.
  license: BSD-3-Clause AND CC-BY-SA-3.0
  license_file: LICENSE
