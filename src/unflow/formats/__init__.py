"""Files in and out: protocol buffers, tensors, checkpoints and model folders."""
