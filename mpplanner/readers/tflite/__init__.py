"""Reads .tflite files, without TensorFlow."""
