"""The quantiser of the `tuned` leg: a plain graph and samples in, a program for ExecuTorch to lower out."""
