"""Moved to columns.py, scaling.py and vocabulary.py. Delete this file once nothing imports it."""
# ruff: noqa: F401

from embedbank.learning.columns import (
    categories,
    decoded,
    is_missing,
    is_numeric,
    is_quantity,
    is_vector,
    number_matrix,
    numbers,
    partly_null,
)
from embedbank.learning.columns import is_id_list as is_list
from embedbank.learning.scaling import Scaler, Scaling
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary, one_hot, same_type, unseen_ids
