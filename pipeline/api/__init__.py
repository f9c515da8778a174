"""The Python interface: estimators, runs on files, and the assignment of new nodes."""
