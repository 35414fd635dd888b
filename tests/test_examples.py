"""The examples, on the real model. It is downloaded once, and is 270 MB."""

import dataclasses
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_dotopt
from examples import checkpoint, generate, llama, prune, qlora
from examples.text import Tokenizer

pytestmark = pytest.mark.optimised

SHORT = "--sample-tokens=64"


@pytest.fixture(scope="module")
def folder():
    return checkpoint.find(checkpoint.DEFAULT_MODEL)


@pytest.fixture(scope="module")
def original(folder):
    return checkpoint.load(folder)


@pytest.fixture(scope="module")
def quantised_shapes(original):
    return jax.eval_shape(lambda model: checkpoint.quantize(model, "int4", 32), original)


def figures(name, text):
    return [float(figure) for figure in re.findall(rf"{name} ([\d.]+)", text)]


def test_the_quantised_model_is_smaller_a_little_worse_and_answers(capsys):
    generate.main([SHORT, "--new-tokens=12"])
    output = capsys.readouterr().out
    assert figures("projections", output) == [212, 60]
    original, quantised = figures("perplexity", output)
    assert original == pytest.approx(17.99, rel=0.02)  # as transformers gives in float32
    assert original < quantised < 1.4 * original
    assert "Paris" in output


@pytest.mark.exhaustive
def test_training_the_adapters_lowers_the_loss(folder, capsys):
    qlora.main([SHORT, "--steps=3", f"--model={folder}"])
    first, second, third = figures("loss", capsys.readouterr().out)
    assert 2.9 < first < 3.3
    assert first > second > third
    assert third < first - 0.3


def test_the_cache_gives_the_logits_of_one_pass(folder, original):
    layers = jax.tree.map(lambda stack: stack[:2], original.layers)
    model = jax.tree.map(jnp.float32, dataclasses.replace(original, layers=layers))
    tokens, forward = Tokenizer(folder).encode_sample(8), jax.jit(llama.forward)
    whole, _ = forward(model, tokens, llama.empty_cache(model, 8), 0)
    _, cache = forward(model, tokens[:4], llama.empty_cache(model, 12), 0)
    rest, _ = forward(model, tokens[4:], cache, 4)
    assert jnp.linalg.norm(rest - whole[4:]) < 5e-3 * jnp.linalg.norm(rest)


def test_pruning_weighs_each_layers_weights_by_its_own_inputs():
    rng = np.random.default_rng(0)
    embedding, gains = rng.standard_normal((4, 8), np.float32), np.ones((2, 8), np.float32)
    gains[0, 0::2], gains[1, 1::2] = 0, 0
    layers = {name: rng.standard_normal((2, 8, 8), np.float32) for name in llama.PROJECTIONS}
    layers |= {"attention_norm": gains, "mlp_norm": 1 - gains}
    model = llama.Model(llama.Config(1, 8, 100.0, 1e-5), embedding, layers, gains[0], None)
    pruned = prune.prune(model, prune.input_norms(model, np.arange(4)))
    for name, is_used in (("q", gains), ("up", 1 - gains)):
        values = jax.jit(jax_dotopt.Weight.dequantize)(pruned.layers[name])
        np.testing.assert_array_equal(values, layers[name] * is_used[..., None])


def fused_projections(fn, *arguments):
    """The fused dots that read a projection, whose sizes are 192, 576 and 1536."""
    report = jax_dotopt.explain(fn, *arguments, target="sm_90")
    weight = re.compile(r"\[(192|576|1536),(192|576|1536)\]")
    dots = [dot for dot in report.dots if weight.search(dot.operands)]
    assert all(dot.fused for dot in dots), report
    return len(dots)


@pytest.mark.parametrize("count", [1, 37])
def test_every_projection_of_generation_is_fused(quantised_shapes, count):
    tokens, cache = jnp.zeros(count, int), llama.empty_cache(quantised_shapes, 100)
    assert fused_projections(generate.next_token, quantised_shapes, tokens, cache, 0) == 7


def test_every_projection_of_training_is_fused_in_both_passes(quantised_shapes):
    adapters = jax.eval_shape(lambda: qlora.new_adapters(quantised_shapes, 8, jax.random.key(0)))
    state, tokens = jax.eval_shape(qlora.OPTIMIZER.init, adapters), jnp.zeros(211, int)
    assert fused_projections(qlora.train_step, adapters, state, quantised_shapes, tokens) == 14


@pytest.mark.parametrize("change", [{"model_type": "gpt2"}, {"rope_scaling": {"factor": 8}}])
def test_another_architecture_is_refused(folder, tmp_path, change):
    settings = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | change))
    with pytest.raises(ValueError, match='of type "llama"'):
        checkpoint.load(tmp_path)
