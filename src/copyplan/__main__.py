"""`python -m copyplan`."""

from copyplan.cli import main

if __name__ == "__main__":
    main()
