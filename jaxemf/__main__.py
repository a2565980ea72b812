"""`python -m jaxemf`."""

from jaxemf.cli import main

if __name__ == "__main__":
    main()
