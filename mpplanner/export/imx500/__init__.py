"""ONNX for Sony's IMX500 converter."""
