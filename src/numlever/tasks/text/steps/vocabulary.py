"""The English words that bear on how a calculation is read."""

from fractions import Fraction


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These start a new clause, so that what follows is no part of the calculation before.
CLAUSE_WORDS = _words(
    "so because since therefore thus hence then or but is are was were be has have had get gets got gives giving "
    "means makes making leaves leaving if when while as he she they we you it there that's it's that’s it’s"
)
# After a number, these make the next number a part of its description, as in "3 boxes of 12".
PREPOSITIONS = _words("of for in per by from than and to at on with each every off into over away")
# These change a value in a way that no operator shows.
FUNCTION_WORDS = _words(
    "half twice double doubled triple tripled thrice third thirds fourth fourths fifth fifths times than square "
    "squared cubed root sqrt average mean median remainder mod modulo log ln sin cos tan exp abs max min round floor "
    "ceil factorial choose pi power many much groups sets lots"
)
# After a number, these stand for an unknown, or change the number.
ALGEBRA_WORDS = _words("than twice half double triple squared cubed mod modulo factorial pi age number unknown thirds")
# After a share, these say that it is taken of something, or added to it.
CHANGES_BY_SHARE = _words("of off more less increase decrease discount markup")
# After these a number is a name, as in "Day 2".
LABELS = _words("day week month year step part team group option problem question case round box bag person store plan")
APPROXIMATELY = _words("about approximately approx around roughly nearly almost ~")
CLOCK_WORDS = _words("am pm a.m p.m o'clock o’clock noon midnight")

_SIZES = {
    "time": {
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "day": 86_400,
        "week": 604_800,
        "fortnight": 1_209_600,
    },
    "calendar": {"month": 1, "year yr": 12, "decade": 120, "century centuries": 1200},
    "length": {"mm millimeter": 1, "cm centimeter": 10, "m meter metre": 1000, "km kilometer kilometre": 10**6},
    "imperial length": {"inch inches": 1, "ft foot feet": 12, "yd yard": 36, "mi mile": 63_360},
    "mass": {"mg milligram": 1, "g gram": 1000, "kg kilo kilogram": 10**6, "tonne": 10**9},
    "imperial mass": {"oz ounce": 1, "lb pound": 16, "ton": 32_000},
    "volume": {"ml milliliter": 1, "l liter litre": 1000},
    "imperial volume": {"tsp teaspoon": 1, "tbsp tablespoon": 3, "cup": 48, "pint": 96, "quart": 192, "gallon": 768},
    "money": {"¢ cent penny pennies": 1, "nickel": 5, "dime": 10, "quarter": 25, "dollar euro": 100},
    "data": {"kb": 1, "mb": 1000, "gb": 10**6, "tb": 10**9},
    "count": {"pair": 2, "dozen": 12, "hundred": 100, "k thousand": 1000, "million": 10**6, "billion": 10**9},
}
# For each unit's name, this gives what it measures and its size.
UNIT_OF = {
    name + plural: (dimension, Fraction(size))
    for dimension, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
    for plural in (["", "s"] if len(name) > 1 else [""])
}
# These convert between the dimensions of time, in which a month or a year has no one length.
CALENDAR_FACTORS = (4, 30, 31, 52, 365)
