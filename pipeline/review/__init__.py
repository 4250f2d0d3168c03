"""What a person sees of a stream's classes, decides about them, and can undo."""
