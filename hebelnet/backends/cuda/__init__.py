"""The GPU back end. docs/gpu.md follows a step through it.

Only `api`, `gpu`, `launching`, `cublas`, `transfer` and `interop` need a GPU. The rest plans and
writes kernels, and works on any machine.
"""
