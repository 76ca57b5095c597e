from trainer.tensorflow_setup import load_tensorflow

load_tensorflow(1)
