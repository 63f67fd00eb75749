"""From a model to a judged record. This runs in the command's own process, and hands all compiling to workers."""
