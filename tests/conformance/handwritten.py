"""Hand-written gradients in each engine's own way, from one formula and its slope."""

import interop


def torch_glue(engine, f, slope):
    np = engine.np

    class Glue(engine.torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return f(np, x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, dy):
            return dy * slope(np, *ctx.saved_tensors)

        @staticmethod
        def jvp(ctx, dx):
            return dx * slope(np, *ctx.saved_tensors)

    Glue.__name__ = f.__name__
    return Glue.apply


def jax_glue(engine, f, slope):
    glue = engine.jax.custom_vjp(_named(lambda x: f(engine.np, x), f))
    glue.defvjp(lambda x: (glue(x), x), lambda x, dy: (dy * slope(engine.np, x),))
    return glue


def jax_forward_glue(engine, f, slope):
    glue = engine.jax.custom_jvp(_named(lambda x: f(engine.np, x), f))
    glue.defjvps(lambda dx, y, x: dx * slope(engine.np, x))
    return glue


def autograd_glue(engine, f, slope):
    import autograd.extend

    glue = autograd.extend.primitive(_named(lambda x: f(engine.np, x), f))
    autograd.extend.defvjp(glue, lambda y, x: lambda dy: dy * slope(engine.np, x))
    autograd.extend.defjvp(glue, lambda dx, y, x: dx * slope(engine.np, x))
    return glue


def primitive(engine, f, slope):
    function = interop.primitive(_named(lambda x: f(interop.namespace(x), x), f))
    function.partials(lambda y, x: slope(interop.namespace(x), x))
    return function


def glue(engine, f, slope):
    """`f(np, x)` and `slope(np, x)` are elementwise."""
    return globals()[f"{engine.name}_glue"](engine, f, slope)


def glue_with_both_modes(engine, f, slope):
    return (jax_forward_glue if engine.name == "jax" else glue)(engine, f, slope)


def _named(fn, like):
    fn.__name__ = fn.__qualname__ = like.__name__
    return fn
