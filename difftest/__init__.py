"""Differential testing of ExecuTorch against TFLite on Arm Ethos-U."""
