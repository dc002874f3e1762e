"""Android's Neural Networks API for Linux."""
