"""Random prologues and dot dimensions: the IR and the generated code, against JAX."""

import jax
import pytest
from hypothesis import given, settings

from jax_dotopt import config
from support.host import fusing_on_the_host
from support.random_programs import programs, sample
from support.reference import assert_exact
from support.regions import result_of_match
from support.sampling import sampled


def check_the_ir(program, arguments):
    assert_exact(result_of_match(program.fn, *arguments), program.fn, *arguments)


def check_the_generated_code(program, arguments):
    with config.overrides(force=True), fusing_on_the_host() as calls:
        result = jax.jit(program.fn)(*arguments).block_until_ready()
    assert len(calls) == 1, f"not fused: {program}"
    assert_exact(result, program.fn, *arguments)


@settings(max_examples=20)
@given(programs())
def test_the_ir_gives_what_jax_gives(program):
    check_the_ir(program, program.arguments())


@pytest.mark.parametrize("seed", sampled(range(3)))
def test_the_generated_code_gives_what_jax_gives(seed):
    for program in sample(seed, 5):
        print(program)  # shown on a failure; the last one is at fault
        check_the_generated_code(program, program.arguments())
