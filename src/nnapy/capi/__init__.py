"""libneuralnetworks.so: the C functions of NNAPI, forwarded to the Python runtime."""
