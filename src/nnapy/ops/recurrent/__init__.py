"""Recurrent layers, each written in terms of ordinary records."""
