"""Any module or graph: tensors in, tensors out."""
