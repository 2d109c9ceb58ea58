"""The ways to learn from a design. Each yields models of growing complexity, and validation picks among them."""
