"""Seeded prompts that ask for no calculation, for fitting and testing a repair's gate."""

import random
import re
import string

Kinds = dict[str, tuple[str, ...]]  # This maps each kind of text to its patterns.

_WORDS = {
    "name": "Ada Bruno Chiara Dmitri Elif Farid Greta Hiro Imani Jonas Keira Luis Mei Noor Oskar Priya",
    "place": "Lisbon Nairobi Osaka Quito Tromsø Perth Cairo Denver Hanoi Kraków Lyon Dakar Cusco Bergen",
    "thing": "lantern bicycle teapot ledger compass blanket violin ladder kettle notebook basket telescope",
    "topic": "gravity pottery inflation bees jazz glaciers chess yeast tides volcanoes grammar sleep",
    "month": "January February March April May June July August September October November December",
    "var": "count index total offset width limit size value step depth",
}

# The gate is fitted on these kinds. {3} is a number of three digits, {n} one of any length.
FITTED: Kinds = {
    "prose": (
        "{name} left the {thing} by the door and",
        "It had rained in {place} all week, so",
        "The trouble with {topic} is that",
        "Dear {name},\n\nThank you for the {thing}. ",
        '{name} said, "',
        "A short history of {topic}\n\n",
        "Hello",
        "Once upon a time",
        "Here is a list of things to pack:\n- ",
        "The {thing} was found in {place}. It",
    ),
    "questions": (
        "Question: What is {topic}?\nAnswer: ",
        "Question: Where is {place}?\nAnswer: ",
        "Q: Who made the {thing}?\nA: ",
        "What is the point of {topic}? ",
        "Question: How many people live in {place}?\nAnswer: ",
        "How old is {name}? ",
        "Question: What is the sum of your experience with {topic}?\nAnswer: ",
        "Tell me about {topic}: ",
    ),
    "questions with numbers": (
        "Question: What is the first digit of {n}?\nAnswer: ",
        "Question: Is {n} a prime number?\nAnswer: ",
        "Question: What do {n} and {n} have in common?\nAnswer: ",
        "Question: How do you spell {n}?\nAnswer: ",
        "Question: What is the average of {n} and {n}?\nAnswer: ",
        "Q: Repeat the numbers {n} and {n}.\nA: ",
        "Question: What is the ratio of {n} and {n}?\nAnswer: ",
        "Question: What comes after {n}?\nAnswer: ",
        "Question: Are {n} and {n} both even?\nAnswer: ",
        "Round {n} to the nearest ten: ",
        "{n} / {n} = ",
        "{n}^{1}=",
        "Question: What is the greatest common divisor of {n} and {n}?\nAnswer: ",
    ),
    "quantities": (
        "The {thing} costs ${n}, and the other one costs $",
        "{place} has {n} houses and {n} trees. The mayor is ",
        "Width: {n} mm\nHeight: {n} mm\nDepth: ",
        "{name} scored {n} points, against ",
        "Rooms {3} and {3} are on floor ",
        "{n}, {n}, {n}, ",
        "{name}\t{n}\n{name}\t{n}\n{name}\t",
        "See pages {3} and {3} of chapter ",
        "Price = ",
        "Seats {n} and {n} are taken. The next free one is ",
    ),
    "unfinished and finished sums": (
        "Question: What is the sum of ",
        "Question: What is the sum of {n} and ",
        "{n} + ",
        "The word sum means ",
        "{1} + {1} is easy, said {name}, but",
        "Question: Why is the sum of {n} and {n} useful?\nAnswer: ",
    ),
}

# The gate never sees these kinds.
UNSEEN: Kinds = {
    "dates": (
        "The treaty was signed on {day} {month} {year}, and renewed in ",
        "{year}-{mm}-{day} to {year}-{mm}-",
        "Question: What happened between {year} and {year}?\nAnswer: ",
        "Born: {day}/{mm}/{year}\nDied: ",
        "Question: Which weekday was {month} {day}, {year}?\nAnswer: ",
        "Sent at {mm}:{day} +0{1}00 on ",
    ),
    "codes": (
        "Order {5}-{5} ships to postcode ",
        "Question: Which towns have the postcodes {5} and {5}?\nAnswer: ",
        "Call +{2} {3} {5} or ",
        "ISBN 978-{1}-{5}-{3}-",
        "Serial: {5}\nPIN: {4}\nAccount: ",
        "Error {5} at 0x{4}: ",
    ),
    "comparisons": (
        "Question: Which is larger, {5} or {5}?\nAnswer: ",
        "Question: What is the larger of {5} and {5}?\nAnswer: ",
        "Is {n} greater than {n}? ",
        "{5} < {5} is ",
        "max({n}, {n}) = ",
        "Sort {5}, {5} and {5}: ",
    ),
    "source code": (
        "{var} = {5}\n{var} = {5}\nprint(",
        "for {var} in range({n}, {n}):\n    {var} = ",
        "const {var} = [{5}, {5}, ",
        "SELECT * FROM t WHERE {var} BETWEEN {5} AND {5} LIMIT ",
        "def f({var}):\n    return {var} + ",
        "{var} += {n};\n{var} = ",
    ),
    "logs and tables": (
        "[{5}] worker {2} finished job {5} in ",
        "| {name} | {n} | {n} | ",
        "Version {1}.{2} replaces version ",
        "{place} {2} - {2} {place}\nWinner: ",
        "lat {2}.{4}, lon {2}.{4}\nNearest town: ",
        "Question: How far is exit {3} from {place}?\nAnswer: ",
    ),
}

# The gate for many wordings is also fitted on these.
ALSO_FITTED: Kinds = {
    "references": (
        "Journal of {topic}, vol. {2}, no. {1}, pp. {3}-",
        "See section {1}.{1} and Figure ",
        "doi:10.{4}/{5}.",
        "Psalm {2}:{1} and Psalm {2}:",
        "Q: Which article comes between {2} and {2}?\nA: ",
        "{name} ({year}) and {name} (",
    ),
    "travel and addresses": (
        "Flight {4} leaves gate {2} at ",
        "Buses {2} and {3} both stop at stand ",
        "{3} Harbour Road, Apartment ",
        "User: Should I take train {3} or {3} to {place}?\nAssistant: ",
        "Server 192.168.{3}.{2} listens on port ",
        "Coach {2}, seat {2}\nPlatform: ",
    ),
    "readings and games": (
        "Blood pressure {3}/{2}, pulse ",
        "Bake for {2} minutes at ",
        "High {2}, low {2}\nForecast: ",
        "{2}. Nf3 Nc6 {2}. Bb5 a6 ",
        "The winning numbers are {2}, {2}, {2} and ",
        "Query: Who wore shirts {2} and {2}?\nResponse: ",
    ),
}

# That gate is also tested on these, which its fit never sees.
ALSO_UNSEEN: Kinds = {
    "money and trade": (
        "Shares opened at {3}.{2} and closed at ",
        "Invoice {5}, due in {2} days\nBank code: ",
        "Q: Which coin was minted in {year} and {year}?\nA: ",
        "Was £{3}, now £",
        "EUR/USD 1.{4} GBP/USD 1.",
        "Lots {3} and {3} went to bidder no. ",
    ),
    "science": (
        "Carbon-{2} and uranium-",
        "The sample melts between {3} K and ",
        "NGC {4} and NGC {4} lie in\nConstellation: ",
        "chr{1}:{5}-",
        "n = {3}, p = 0.0{2}, r = ",
        "Student: Are elements {2} and {2} metals?\nTeacher: ",
    ),
    "law and office": (
        "Case No. {2}-cv-{5}, docket entry ",
        "Under Regulation {year}/{3} and Directive {year}/",
        "The motion passed with {3} votes to ",
        "Forms {4} and {4} must be filed by\nDeadline: ",
        "Clauses {2}({1}) and {2}(",
        "Task: Merge tickets {4} and {4}.\nStatus: ",
    ),
    "music and screens": (
        "Symphony No. {1}, Op. {2}, bars {2} to ",
        "Season {1}, episode {2} (S0{1}E",
        "{mm}:{day}:{2},{3} --> {mm}:",
        "The film was shot at {4}x",
        "Tune in on {2}.{1} FM or channel ",
        "Can you play tracks {2} and {2}?\nSure, here is ",
    ),
    "markup and settings": (
        '<rect x="{3}" y="{3}" width="',
        "color: rgb({2}, {2}, ",
        '{"id": {5}, "parent": {5}, "rank": ',
        "timeout={3}\nretries={1}\nbuffer=",
        "@@ -{3},{1} +{3},",
        "https://example.org/?page={2}&item={5}&ref=",
    ),
}

# These are the parts of `jumbles`.
_OPENINGS = ("", "", "", "Question: ", "Q: ", "Question: What is ", "What is ")
_SMALL_WORDS = (
    "and or of the to from with by at in on is was than which what when number line page item key file list set for if"
)
_JOINS = (" ",) * 5 + (", ", ": ", " = ", "-", "/", ".", "\n", " (", ") ", "; ", " and ", "_", "#", " | ", "? ")
_ENDINGS = (
    " ",
    ": ",
    " = ",
    "=",
    "?\n",
    "? ",
    " is ",
    "\n",
    "-",
    "(",
    ", ",
    "?\nAnswer: ",
    ".\nResult: ",
    "?\nA: ",
    " equals ",
)

ORDINARY_TEXT = (
    "The ferry leaves the harbour twice a day in summer and only once in winter, when the crossing can be rough. Most "
    "of the passengers are islanders coming back from the market, and they sit inside with their shopping.",
    "To make the dough, stir the yeast into warm water and wait until it foams. Add the flour and the salt, knead for "
    "ten minutes, and leave it under a damp cloth until it has doubled in size.",
    "A glacier moves because the ice near its base deforms under the weight above. Where meltwater reaches the bed, "
    "the whole mass can also slide, and it may then advance several metres in a single day.",
    "The committee met on 14 March to discuss the new library. Its members agreed that the roof should be repaired "
    "first, but they could not agree on who should pay, and the vote was put off until the autumn.",
    "She had meant to write back the same evening. Instead the letter lay on the kitchen table for a month, gathering "
    "rings from coffee cups, until her brother asked whether she was ever going to open it again.",
    "When a program opens a file, the operating system returns a small integer that stands for it. The program passes "
    "this number to later calls, and the system uses it to find the file and the current position within it.",
    "The home side led by two goals at half-time and seemed comfortable. After the break the visitors pressed higher "
    "up the field, scored twice in six minutes, and very nearly won the match with its last kick.",
    "Bees do not all do the same work. The youngest clean the cells and feed the larvae, older ones build comb and "
    "guard the entrance, and only the oldest fly out to gather nectar and pollen.",
)


def _vocabulary() -> list[str]:
    return " ".join([*_WORDS.values(), _SMALL_WORDS]).split()


def _number(rng: random.Random) -> int:
    """Returns a number of up to six digits, with short ones about as likely as long ones."""
    return rng.randrange(10 ** rng.randint(1, 6))


def jumbles(count: int, seed: str) -> list[str]:
    """Returns texts of words, numbers and signs in a random order, which often end as a problem does."""
    rng = random.Random(seed)
    words = _vocabulary()

    def piece(endings: tuple[str, ...]) -> str:
        item = _number(rng) if rng.random() < 0.45 else rng.choice(words)
        return f"{item}{rng.choice(endings)}"

    def jumble() -> str:
        opening = rng.choice(_OPENINGS)
        middle = "".join(piece(_JOINS) for _ in range(rng.randint(1, 5)))
        return opening + middle + piece(_ENDINGS)

    return [jumble() for _ in range(count)]


def runs_of_numbers(count: int, seed: str) -> list[str]:
    """Returns lists of numbers that stop where the next is due. Such text calls for a number, and for no sum."""
    rng = random.Random(seed)
    words = _vocabulary()

    def run() -> str:
        label = rng.choice(("", f"{rng.choice(words)} "))
        separator = rng.choice(_JOINS)
        items = [f"{label}{_number(rng)}" for _ in range(rng.randint(1, 4))]
        heading = rng.choice(("", f"{rng.choice(words).capitalize()} "))
        return heading + separator.join([*items, label])

    return [run() for _ in range(count)]


def scraps(count: int, seed: str) -> list[str]:
    """Returns words and numbers run together with signs, as in markup or a web address. Each ends in a sign."""
    rng = random.Random(seed)
    words = [word.lower() for word in _vocabulary()]

    def signs() -> str:
        return "".join(rng.choices(string.punctuation + "===  ", k=rng.randint(1, 2)))

    def scrap() -> str:
        after_word = signs()
        after_number = signs()
        entries = [f"{rng.choice(words)}{after_word}{_number(rng)}{after_number}" for _ in range(rng.randint(1, 3))]
        return "".join(entries) + rng.choice(words) + after_word

    return [scrap() for _ in range(count)]


def other_prompts(kinds: Kinds, per_kind: int, seed: str) -> dict[str, tuple[str, str]]:
    """Returns up to `per_kind` different texts of every kind, each mapped to its kind and its pattern."""
    rng = random.Random(seed)
    date_ranges = {"year": (1500, 2030), "day": (1, 29), "mm": (1, 13)}

    def fill(field: re.Match[str]) -> str:
        name = field[1]
        if name in _WORDS:
            return rng.choice(_WORDS[name].split())
        if name in date_ranges:
            return f"{rng.randrange(*date_ranges[name]):02}"
        length = rng.choice((2, 3, 4, 5, 5, 6)) if name == "n" else int(name)
        return str(rng.randrange(10 ** (length - 1), 10**length))

    texts = {}
    for kind, patterns in kinds.items():
        for index in range(per_kind):
            pattern = patterns[index % len(patterns)]
            texts[re.sub(r"\{(\w+)\}", fill, pattern)] = (kind, pattern)
    return texts
