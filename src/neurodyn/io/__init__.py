"""Users' files: tables, matrices, problem files and saved state."""
