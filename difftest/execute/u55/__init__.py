"""A bit-exact simulator of the Ethos-U55 command stream, without timing."""
