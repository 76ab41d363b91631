"""The GPU back end. docs/gpu.md follows a step through it.

Only `api`, `gpu`, `cublas`, `transfer` and `interop` need CuPy. The rest plans and writes kernels,
and works on any machine.
"""
