"""Tokenizers of DNA: overlapping k-mers, or subwords learned by SentencePiece."""
