"""The method `skipgram`: word2vec over event sequences, lists of IDs or words."""
