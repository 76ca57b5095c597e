"""The same network in Keras 3 layers, with its Adagrad and Ftrl, in a compiled TensorFlow step."""

import json
import sys
import time

import keras
import numpy as np
import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
data = dict(np.load(sys.argv[1]))
rows, width, wide_rows, batch = data["sizes"].tolist()
columns = [data[name] for name in ("single", "history", "wide", "numbers", "labels")]
batches = [
    [tf.constant(column[start : start + batch]) for column in columns]
    for start in range(0, len(columns[0]), batch)
]

embedding, linear = keras.layers.Embedding(rows, width), keras.layers.Embedding(wide_rows, 1)
deep = keras.Sequential(
    [*(keras.layers.Dense(int(units), "relu") for units in data["hidden"]), keras.layers.Dense(1)]
)
adagrad, ftrl = keras.optimizers.Adagrad(0.02), keras.optimizers.Ftrl(0.02, l1_regularization_strength=0.001)


@tf.function
def step(single, history, wide, numbers, labels):
    with tf.GradientTape() as tape:
        flat = tf.reshape(embedding(single), (batch, -1))
        inputs = tf.concat([flat, tf.reduce_mean(embedding(history), 1), numbers], 1)
        logits = (deep(inputs) + tf.reduce_sum(linear(wide), 1))[:, 0]
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
    weights = [*embedding.trainable_weights, *deep.trainable_weights]
    of_deep, of_wide = tape.gradient(loss, [weights, linear.trainable_weights])
    adagrad.apply(of_deep, weights)
    ftrl.apply(of_wide, linear.trainable_weights)


step(*batches[0])
speeds = []
for _ in range(int(sys.argv[2])):
    started = time.process_time()
    for tensors in batches:
        step(*tensors)
    speeds.append(len(batches) * batch / (time.process_time() - started))
print(json.dumps(speeds))
