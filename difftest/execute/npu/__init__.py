"""What all Ethos-U NPUs share: memory, feature maps, windows, scaling, queues and the counting of work."""
