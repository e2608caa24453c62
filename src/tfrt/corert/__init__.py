"""The core runtime: ops, as opposed to kernels, and their registry."""
