"""What the `tensorflow` fixture runs for these tests, so that TensorFlow stays out of the pytest process."""

from difftest.execute.load import load
from difftest.execute.tflite import load_kernels


def kernels(model, samples):
    program = load_kernels(model, reference=True)
    return [program.run(sample) for sample in samples]


def compiled(model, samples):
    program = load(model)
    return [program.run(sample) for sample in samples]
