"""The algorithms: numpy, scipy and pandas in and out, and no QIIME 2."""
