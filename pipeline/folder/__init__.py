"""The folder transport: both roles in one process, over image files."""
