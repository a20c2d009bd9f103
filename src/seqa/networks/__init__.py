"""The networks that the algorithms are built from."""
