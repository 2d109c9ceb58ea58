"""What a fit found: scores, explanations, text and HTML."""
