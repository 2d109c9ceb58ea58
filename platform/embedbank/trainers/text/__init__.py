"""The method `text`: a pretrained encoder's vectors for a table's text."""
