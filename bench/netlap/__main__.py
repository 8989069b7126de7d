"""`python -m netlap`, for where the `netlap` command is not on the PATH."""

from netlap.cli.main import main

if __name__ == "__main__":
    main()
