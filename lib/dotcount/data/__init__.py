"""Samples, data sets, generated scenes and metrics. Nothing here imports torch."""
