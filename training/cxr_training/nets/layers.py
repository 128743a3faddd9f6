"""Building blocks. Layers are named as in timm, with - for its dots, so that weights load by name."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

Tensor = Any


class FusedBatchNormalization(layers.BatchNormalization):
    """The same arithmetic in one TensorFlow kernel, where Keras 3 takes a dozen. Saved as the plain layer."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        learning = bool(training and self.trainable)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            *(
                tf.convert_to_tensor(weight)
                for weight in (self.gamma, self.beta, self.moving_mean, self.moving_variance)
            ),
            epsilon=self.epsilon,
            is_training=learning,
            exponential_avg_factor=1 - self.momentum,
        )
        if learning:
            self.moving_mean.assign(mean)
            self.moving_variance.assign(variance)
        return outputs


class QuickDepthwiseConv2D(layers.DepthwiseConv2D):
    """The same convolution, with a gradient that avoids TensorFlow's slow bfloat16 kernel. Saved as the plain layer."""

    def call(self, inputs: Tensor) -> Tensor:
        layout = {"strides": [1, *self.strides, 1], "padding": self.padding.upper()}

        @tf.custom_gradient
        def convolve(x: Tensor, kernel: Tensor) -> Tensor:
            def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
                of_kernel = tf.nn.depthwise_conv2d_backprop_filter(x, kernel.shape, upstream, **layout)
                if self.strides == (1, 1):
                    return tf.nn.depthwise_conv2d(upstream, kernel[::-1, ::-1], **layout), of_kernel
                wide = (tf.cast(kernel, tf.float32), tf.cast(upstream, tf.float32))
                return tf.cast(tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), *wide, **layout), x.dtype), of_kernel

            return tf.nn.depthwise_conv2d(x, kernel, **layout), gradients

        return convolve(inputs, tf.convert_to_tensor(self.kernel))


def pixels_input(size: int) -> Tensor:
    return keras.Input((size, size, 1), name="pixels")


def standardise(x: Tensor, mean: float = 0.449, deviation: float = 0.226) -> Tensor:
    """By default with ImageNet's statistics, averaged over the colours."""
    return layers.Rescaling(1 / 255 / deviation, -mean / deviation, name="standardise", dtype="float32")(x)


def normalise(x: Tensor, name: str, epsilon: float = 1e-5) -> Tensor:
    return FusedBatchNormalization(momentum=0.95, epsilon=epsilon, name=name)(x)
