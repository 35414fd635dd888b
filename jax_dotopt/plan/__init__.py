"""From a Region and a Target to launches, or to a refusal with a reason. Pure functions."""
