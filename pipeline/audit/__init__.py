"""Measuring accuracy, from a person's replies on a random sample of arrivals."""
