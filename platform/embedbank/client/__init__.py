"""A store's embeddings, training sets and models over HTTP, with the calls of a local store.

`client` has the class that users make, which hands out the handles in `embedding` and `model`, and joins labels
through `training_sets`. All of them talk through `connection`, and send tables through `pieces`. A lookup or a search
must not wait for the store's own modules to load, so whatever needs those is imported where it is used.
"""

from embedbank.client.client import Client
from embedbank.client.connection import ServerError
from embedbank.client.embedding import RemoteEmbedding
from embedbank.client.model import RemoteModel

__all__ = ["Client", "RemoteEmbedding", "RemoteModel", "ServerError"]
