"""From a jaxpr to Regions."""
