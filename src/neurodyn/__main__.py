"""Run the command line as ``python -m neurodyn``."""

from neurodyn.cli import main

if __name__ == "__main__":
    main()
