"""An int4 layer in plain JAX. Run it with and without JAX_DOTOPT=1 JAX_DOTOPT_LOG=1."""

import jax
import jax.numpy as jnp

K, N, GROUP = 4096, 4096, 128


@jax.jit
def layer(x: jax.Array, codes: jax.Array, scales: jax.Array) -> jax.Array:
    weights = codes.astype(x.dtype).reshape(K // GROUP, GROUP, N) * scales[:, None, :]
    return x @ weights.reshape(K, N)


if __name__ == "__main__":
    x = jax.random.normal(jax.random.key(0), (16, K), jnp.bfloat16)
    codes = jax.random.randint(jax.random.key(1), (K, N), -8, 8).astype(jnp.int4)
    scales = jnp.full((K // GROUP, N), 2**-8, jnp.bfloat16)
    print(layer(x, codes, scales)[0, :4])
