"""Ways of learning vectors, behind one small protocol."""
