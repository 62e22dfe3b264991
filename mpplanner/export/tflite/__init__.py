"""Fully integer TFLite files, for TFLite Micro and for Vela."""
