"""Small dense linear algebra, for kernels and for Python."""
