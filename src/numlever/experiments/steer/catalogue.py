"""The directions that `--direction` knows by name. Flags read this file, so it imports neither numpy nor torch."""

# These directions contrast right answers with wrong ones. Each is a module of `numlever.methods.directions` with a
# function `vector`, and has here the title with which a sentence about it begins.
CONTRASTS = {
    "meandiff": "The right-minus-wrong direction (meandiff)",
    "pca": "The first component of right-minus-wrong (pca)",
}

DIRECTIONS = ("magnitude", "null", *CONTRASTS, "oracle", "random")
