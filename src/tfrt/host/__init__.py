"""The host runtime as Python sees it: hosts, kernels, and loading BEF into the native executor."""
