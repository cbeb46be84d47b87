"""The families of equations. Each gives a residual, its linearisation and a direct solver."""
