"""The one runnable form of a model, which calibration, scoring and fake-quant all use."""
