"""Handing a state's labels to other tools, and taking their corrections back."""
