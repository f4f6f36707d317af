"""Evaluation of models and encoders: scores, baselines, confounders and data leakage."""
