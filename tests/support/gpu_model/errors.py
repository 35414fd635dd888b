class ModelError(Exception):
    """A kernel or its launch did what a GPU refuses, or what has no defined result on one."""
