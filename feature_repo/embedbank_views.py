"""The store's tables and embeddings as Feast objects, so that `feast apply` keeps them.

Declare your own objects in other files. They can use these: `from embedbank_views import usage`.
"""

from embedbank.feast_plugin import definitions

globals().update(definitions(__file__))
