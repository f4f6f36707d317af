"""One trainer per encoder. `python -m q2_seqembed.core.training` runs them without QIIME 2."""
