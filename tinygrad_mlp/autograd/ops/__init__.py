"""The ops, by family. Each takes arrays or Tensors, with its arguments already normalised."""
