"""ONNX Runtime sessions and the Recognizer."""
