"""The state folder and its one writer. No other package takes its lock or runs SQL on it."""
