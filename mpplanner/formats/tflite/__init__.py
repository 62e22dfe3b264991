"""TensorFlow Lite's flatbuffer."""
