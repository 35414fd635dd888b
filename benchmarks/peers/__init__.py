"""Other projects' int4 kernels. Importing a module here imports its project."""
