"""Products of a two-digit and a one-digit number, as `--task examples/products.py:products`.

Small models get these mostly right, and those of `--op mul --digits 2` mostly wrong.
"""

import numlever

products = numlever.Task(
    name="products",
    template="Question: What is 3 times 4?\nAnswer: 12\nQuestion: What is {a} times {b}?\nAnswer: ",
    inputs={"a": range(12, 100), "b": range(2, 10)},
    answer=lambda a, b: a * b,
)
