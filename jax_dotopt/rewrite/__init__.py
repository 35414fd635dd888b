"""Rewrites a program's dots as it is lowered, and explains what it would do."""
