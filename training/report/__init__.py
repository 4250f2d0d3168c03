"""A run's outputs for people: a self-contained HTML page, and a CSV of labels."""
