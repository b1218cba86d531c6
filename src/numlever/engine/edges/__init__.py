"""Ranks and patches the edges between a model's components.

Its modules share these words:

    sender    What writes to the residual stream: the embedding, a head or an MLP.
    receiver  What reads it: a head's query, key or value, an MLP, or the logits.
    edge      The part of one receiver's input that one earlier sender wrote.
    circuit   A mask of edges. They carry what their senders write in this run, and all others the corrupted run's.
    sublayer  A block's attention or its MLP.
"""
