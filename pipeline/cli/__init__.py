"""The command line."""

from graphshoal.pipeline.cli.commands import main

__all__ = ["main"]
