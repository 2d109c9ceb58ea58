"""What trainers and models share: labels, splits, metrics and preprocessing."""
