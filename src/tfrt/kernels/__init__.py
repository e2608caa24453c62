"""Kernel libraries. tfrt.ir.registry imports each when a name of its dialect is first met."""
