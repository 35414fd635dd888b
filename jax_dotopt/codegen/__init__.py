"""From a Plan to source text. No name or string of the user's ever reaches it."""
