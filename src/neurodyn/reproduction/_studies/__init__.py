"""One module for each study, found automatically.

The first line of its docstring is its title, ``SOURCE`` cites the work, and ``run()`` returns an
`Outcome`.
"""
