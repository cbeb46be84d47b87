"""Tables, matrices and stacks of matrices, read from and written to users' files."""
