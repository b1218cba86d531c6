"""The directions that `--direction` knows by name. Flags read this file, so it imports neither numpy nor torch."""

# In `numlever.methods.directions`, each with a `vector`. They contrast right answers with wrong ones.
# A title begins a sentence.
CONTRASTS = {
    "meandiff": "The right-minus-wrong direction (meandiff)",
    "pca": "The first component of right-minus-wrong (pca)",
}

DIRECTIONS = ("magnitude", "null", *CONTRASTS, "oracle", "random")
