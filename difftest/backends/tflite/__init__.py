"""The Keras twin in, a .tflite out."""
