"""`Embedding`, the object through which users read an embedding, and the ways to analyse one.

`Embedding` (embedding.py) takes its methods from searching.py and analyst.py. A new way to analyse an embedding is such
a method that calls a module of its own here.

- Searches go to neighbours/, or through ticket_index.py for tickets. Filters and shown columns come from features.py.
- Look-alikes are in lookalikes.py, and segments and `why` in describing/.
- The explorer's map, its legend and its search box use projection.py, legends.py and finding.py.
- vector_files.py and vector_text.py import and export vectors, and sql.py queries them beside the tables.
"""
