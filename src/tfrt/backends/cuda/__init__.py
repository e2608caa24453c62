"""NVIDIA's GPUs. Importing a module of this package loads none of NVIDIA's libraries."""
