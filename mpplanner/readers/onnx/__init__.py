"""Reading ONNX files. Only `steps` imports torch."""
