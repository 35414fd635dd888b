"""`python -m jax_dotopt`, the same as `jax-dotopt`."""

import sys

from jax_dotopt.cli.main import main

sys.exit(main())
