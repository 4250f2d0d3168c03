"""The demo: train, export and stream on a small data set."""
