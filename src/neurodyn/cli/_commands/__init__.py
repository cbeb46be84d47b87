"""One module for each command, holding a Typer function called ``command``.

A module imports NumPy and the library inside that function, so that ``--help`` answers at once.
"""
