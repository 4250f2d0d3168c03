"""What a running stream serves over HTTP."""
