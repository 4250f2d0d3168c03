"""ONNX Runtime sessions and the Recognizer."""

import os

# ONNX Runtime reads this as it loads. Its API for the same comes too late for the first event.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
