"""Tries a kernel on the device before its first use, on a GPU that no test has run on."""
