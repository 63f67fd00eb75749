"""Serves pickled (function name, arguments) requests, so that TensorFlow stays out of the pytest process."""

import os
import pickle
import sys
import traceback

from tflite_graphs import convert

from difftest.execute.program import load
from difftest.execute.tflite import load_kernels


def kernels(model, samples):
    program = load_kernels(model, reference=True)
    return [program.run(sample) for sample in samples]


def compiled(model, samples):
    program = load(model)
    return [program.run(sample) for sample in samples]


if __name__ == "__main__":
    functions = {function.__name__: function for function in (convert, kernels, compiled)}
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = functions[name](*arguments)
            except Exception:
                reply = RuntimeError(traceback.format_exc())
            pickle.dump(reply, replies)
            replies.flush()
