"""Reviewing a stream's classes: browsing, decisions and undo."""
