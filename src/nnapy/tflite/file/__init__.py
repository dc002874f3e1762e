"""Reads a .tflite file."""
