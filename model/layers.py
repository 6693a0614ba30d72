"""Linear maps, convolutions and attention."""

import tensorflow as tf

from model import sliced_attention
from model.convolution import convolve
from model.forward import Forward
from model.slices import slice_count
from model.tpu_form import is_compiled
from model.weights import Layer, Weight


class Linear(Layer):
    """Spectrally normalised, in float32. Shapes: [B, in] -> [B, out]."""

    def __init__(self, path: str, inputs: int, outputs: int):
        super().__init__()
        self.kernel = Weight(f"{path}/kernel", (inputs, outputs), spectral=True)
        self.bias = Weight(f"{path}/bias", (outputs,), "bias")

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(x @ forward[self.kernel], forward[self.bias])


class Conv(Layer):
    """Spectrally normalised. Shapes: [B, H, W, in] -> [B, H', W', out].

    A bias is idle when it only ever reaches batch norms, which subtract it again. Its
    gradient is zero but for rounding, which Adam would blow up, so it is not trained.
    """

    def __init__(
        self,
        path: str,
        size: int,
        inputs: int,
        outputs: int,
        resample: str = "",
        *,
        bias: bool = True,
        idle_bias: bool = False,
    ):
        super().__init__()
        self.resample, self.idle_bias = resample, idle_bias
        self.kernel = Weight(f"{path}/kernel", (size, size, inputs, outputs), spectral=True)
        self.bias = (
            Weight(f"{path}/bias", (outputs,), "bias", trained=not idle_bias) if bias else None
        )

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        y = convolve(x, forward[self.kernel], self.resample, forward.form)
        if self.bias is None or (self.idle_bias and forward.form.skip_idle_biases):
            return y
        bias = forward.cast(forward[self.bias])
        # On a CPU, the gradient of `bias_add` sums in bfloat16, which stops growing at 256 terms.
        return tf.nn.bias_add(y, bias) if y.dtype == tf.float32 or is_compiled() else y + bias


class Attention(Layer):
    """Self-attention over positions, with pooled keys and values. [B, H, W, C] in and out."""

    def __init__(self, path: str, channels: int):
        super().__init__()
        narrow, half = max(channels // 8, 1), max(channels // 2, 1)
        self.query = Conv(f"{path}/query", 1, channels, narrow, bias=False)
        self.key = Conv(f"{path}/key", 1, channels, narrow, bias=False)
        self.value = Conv(f"{path}/value", 1, channels, half, bias=False)
        self.output = Conv(f"{path}/output", 1, half, channels, bias=False)
        self.gamma = Weight(f"{path}/gamma", (1,), "bias")

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        query = _positions(self.query(forward, x))  # [B, HW, C/8]
        key = _positions(_max_pool(forward, self.key(forward, x)))
        value = _positions(_max_pool(forward, self.value(forward, x)))
        mixed = _attend(forward, query, key, value)
        mixed = tf.reshape(mixed, [-1, *x.shape[1:3], mixed.shape[2]])
        return x + forward.cast(forward[self.gamma]) * self.output(forward, mixed)


def _attend(forward: Forward, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Shapes: [B, Q, D], [B, K, D], [B, K, C] -> [B, Q, C]."""
    batch, queries, _ = query.shape
    if forward.form.slice_bytes and batch:
        slices = slice_count(batch, 4 * batch * queries * key.shape[1], forward.form.slice_bytes)
        if slices > 1:
            query, key, value = (tf.cast(tensor, tf.float32) for tensor in (query, key, value))
            return forward.cast(sliced_attention.attend(query, key, value, slices))
    scores = tf.matmul(query, key, transpose_b=True)
    return _mix(forward, tf.cast(scores, tf.float32), value)


def _mix(forward: Forward, scores: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """softmax(scores) @ value. Shapes: float32 [B, Q, K], [B, K, C] -> [B, Q, C]."""
    if not forward.form.late_softmax:
        return forward.cast(tf.nn.softmax(scores)) @ value
    shares = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 2, keepdims=True)))
    # A column of ones makes the product give the softmax's denominator too.
    with_ones = sliced_attention.with_ones(value)
    sums = tf.cast(forward.cast(shares) @ with_ones, tf.float32)
    return forward.cast(sums[..., :-1] / sums[..., -1:])


def _max_pool(forward: Forward, x: tf.Tensor) -> tf.Tensor:
    if not (forward.form.second_order and is_compiled()):
        return tf.nn.max_pool2d(x, 2, 2, "VALID")
    # XLA has no second derivative of max_pool2d in bfloat16.
    columns = tf.maximum(x[:, :, 0::2], x[:, :, 1::2])
    return tf.maximum(columns[:, 0::2], columns[:, 1::2])


def _positions(x: tf.Tensor) -> tf.Tensor:
    _, height, width, channels = x.shape
    return tf.reshape(x, [-1, height * width, channels])
