"""The only part of the package that knows Numba, llvmlite or ctypes.

Each module is imported by name, so that a program loads only what it uses.
"""
