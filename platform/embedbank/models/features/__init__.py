"""From labels and table names to a model's input columns: planning, history, encodings and selection."""
