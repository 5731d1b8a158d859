"""`python -m tarlake` is the `tarlake` command."""

from tarlake.cli.app import main

if __name__ == "__main__":
    main()
