"""`python -m mdpkit` runs the command line."""

from mdpkit.cli import run

if __name__ == "__main__":
    run()
