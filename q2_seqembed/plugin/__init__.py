"""The QIIME 2 layer: types, formats, transformers, actions and their usage examples."""
