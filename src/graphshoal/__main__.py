"""`python -m graphshoal`."""

from graphshoal.pipeline.cli import main

if __name__ == "__main__":
    main()
