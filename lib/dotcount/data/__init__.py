"""Images, labels, data sets and metrics. Nothing here imports torch."""
