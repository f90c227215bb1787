"""`python -m drainline` is the `drainline` command."""

from drainline.cli import main

if __name__ == "__main__":
    main()
