"""Calculations as people and models write them, by the verdict that each should get."""

# Each line is a text, in which ¶ stands for a line break.
# These have one step, which is right.
RIGHT = r"""
\[¶\text{Total cost} = 3 \times 80{,}000 = 240{,}000¶\]
\[ \text{Profit} = \$200,000 - \$130,000 = \$70,000 \]
\[ 60 \, \text{miles/hour} \times 3 \, \text{hours} = 180 \, \text{miles} \]
\( \dfrac{3}{4} \cdot 12 = 9 \)
\( 2\frac{1}{2} \times 4 = 10 \)
\( 3 \frac{12}{4} = 9 \)
\( \frac{1}{2}(10 + 4) = 7 \)
\( 5 \times \left(\frac{2}{5}\right) = 2 \)
\(\frac{100}{3} \approx 33.33\)
100 / 3 = 33.333...
100 / 3 = 33 1/3
16 - 3 - 4 = 9
\[ \frac{48}{2} = 24 \]
$\frac{1}{2} + \frac{1}{3} = \frac{5}{6}$
\[ 5 \text{ apples} \times \$2 = \$10 \]
x = 120 / 4¶x = 30
2x = 10 + 4¶2x = 14¶x = 7
**48 + 24 = 72**
- **Total**: 48 + 24 = **72** clips
**3** * **4** = **12**
**3** + **4** = **7**
2**3 = 8
2^10 = 1024
5² + 1 = 26
-3^2 = -9
2^-1 = 0.5
5 m² * 2 = 10 m²
5 cm^2 + 2 cm^2 = 7 cm^2
20% of 50 = 10
20\% \times 50 = 10
50 + 10% = 55
1/2 of 30 = 15
2 1/2 + 1 = 3 1/2
2½ × 2 = 5
½ × 8 = 4
7 / 2 = 3\frac{1}{2}
6 ÷ 3/4 = 8
10 / 3 = 3.33
10 / 3 ≈ 3.3
1234 * 2 ≈ 2500
17 / 5 = 3 remainder 2
19 ÷ 5 = 3 R4
19 ÷ 5 = 3 with a remainder of 4
(3 + 4 = 7)
3(16) = 48
5 (apples) + 3 (oranges) = 8
5 oz. + 3 oz. = 8 oz.
16 eggs -3 eggs = 13 eggs
It is -3 + 5 = 2
5 - 8 = -3
$5 - $8 = -$3
5 x -3 = -15
5x3=15
$5 x $3 = 15
Three plus four equals seven.
16-3 = <<16-3=13>>13
9 * 2 = $<<9*2=18>>18
$1,200 + $1{,}300 = 2500
60 \frac{\text{miles}}{\text{hour}} \times 2 \text{ hours} = 120
[2 + 3] * 2 = 10
{2 + 3} * 2 = 10
\left(2 + 3\right) \times 2 = 10
所以 3 + 4 = 7 个
3 + 4 = 7 = 7.0
1/4 + 1/4 = 50%
"""
# These have one step, which is wrong.
WRONG = r"""
\[ 60 \, \text{miles/hour} \times 3 \, \text{hours} = 190 \, \text{miles} \]
2 + 3 * 4 = 20
\( \frac{48}{2} = 25 \)
$\frac{1}{2} + \frac{1}{3} = \frac{2}{5}$
\[ 5 \text{ apples} \times \$2/\text{apple} = \boxed{\$11} \]
* 48 + 24 = **73**
1. 48 + 24 = 73
1) 48 + 24 = 73
- 48 + 24 = 73
*48 + 24 = 73*
Step 1: 48 + 24 = 73
2^{10} = 1000
20% of $50 is $11
2 1/2 + 1 = 5
10 / 3 = 3.34
10 / 3 = 4
17 / 5 = 3 remainder 1
(2)(3) = 7
5 - 8 = 3
5X3=16
6 times 3 is 19.
48 + 24, which is 73
Total = (number of boxes) * (eggs per box) = 3 * 12 = 37
Total = boxes * eggs = 3 * 12 = 37
So, the answer is 3 * 12 = 37.
| Monday | 3 * 12 = 37 |
3 \times 12 = 37 \text{ eggs}
60 miles / 2 hours = 31 mph
\frac{60 \text{ miles}}{2 \text{ hours}} = 31 \text{ miles per hour}
Speed: 60 km/h * 2 h = 130 km
5 kg + 3 kg = 9 kg
5kg + 3kg = 9kg
5 m + 3 m = 9 m
$$¶48 + 24 = 73¶$$
48 + 24¶= 73
-(3 + 4) = 7
所以3+4=8个
The number of eggs is 3 + 4 = 8.
Her age is 3 + 4 = 8 years
Then, she buys 3 more, so 3 + 4 = 8.
After 2 days: 3 + 4 = 8
€5 + €3 = €9
5€ + 3€ = 9€
"""
# These have one step, which cannot be judged.
UNSURE = r"""
20 / 3 = 6.66
10 / 3 = 4 buses
5 / 0 = 0
9^9^9^9 = 1
"""
# These are algebra, other mathematics or loose writing, in which nothing is miscalculated.
NEVER_WRONG = r"""
\frac{2}{3} = 0.\overline{6}
\frac{5}{3} = 1.\overline{6}
200/3 = 66.\bar{6}
\frac12 \times 10 + 1 = 6
\binom{5}{2} + 1 + 1 = 12
\frac{x}{2} + 3 = 7
\frac{3}{x} + 3 = 4
3 + \frac{x + 1}{2} = 7
\frac{2x + 4}{2} = 7
\frac{1}{2}x + 3 = 7
\frac{1}{2} x = 7
\frac{3}{4} \text{ of the pie} = 6
\frac{3}{4} = 6 \text{ slices}
3/4 x = 120
0.5x + 0.25x = 30
2 \cdot x + 3 = 7
2 \times \text{price} + 3 = 7
\text{price} \times 2 + 3 = 7
\text{Alice} + 2 \times 3 = 17
2(Tom) + 3 = 17
2 (number of cows) + 3 = 17
2 * (number of cows) + 3 = 17
(number of cows) + 3 + 2 = 17
(number of cows) * 3 + 2 = 17
4 cows + 2 chickens = 30
2J + 5 = 17
2 J + 5 = 17
2A + 5 = 17
2 + 5 = 2A - 1
2 + 5 = 14/x
2 * 5 = 5 y
? + 3 + 4 = 12
___ + 3 + 4 = 12
□ + 3 + 4 = 12
3 + _ + 4 = 12
3 + __ + 4 = 12
$x + $3 + $4 = $12
**x** + 3 + 4 = 12
a + 3 + 4 = 12
I + 3 + 4 = 12
a_n + 3 + 4 = 12
a_{1} + 3 = 12
a_{n+1} = 12
T_{1+2} = 12
2^x + 3 = 11
2^{x+1} - 3 = 13
x^{2} + 3 = 12
x^(2) - 3 = 6
log(10) + 1 = 2
\log_2 8 + 1 = 4
\sin 30 + 1 = 1.5
sin(30) * 2 = 1
max(3, 4) + 1 = 5
max(3, 4 + 1) + 1 + 1 = 7
gcd(12, 8) * 2 = 8
(3, 4) + (1, 2) = (4, 6)
3:4 + 1 = 2
1 hour 30 minutes + 45 minutes = 135 minutes
1 hour and 30 minutes * 2 = 3 hours
1h30 + 1h30 = 3h
5 feet 4 inches + 2 inches = 66 inches
5'4" + 2" = 5'6"
30 + 45 = 1 hour 15 minutes
30 + 45 = 1.25 hours
30 minutes + 45 minutes = 1.25 hours
90 minutes * 2 = 3 hours
25 cents * 8 = 2 dollars
8 quarters * 25 = $2
8 * 25 = $2.00
1.5 km * 2 = 3000 m
250 g * 4 = 1 kg
$1.5 million + $500,000 = $2 million
1.5M + 500K = 2M
3 dozen + 2 dozen = 60 eggs
3 pairs * 2 = 12 socks
3 packs + 2 packs = 60 cards
6 * 2 = 1 dozen
2 weeks + 3 days = 17 days
1 year - 3 months = 9 months
7 pm + 6 = 1 am
10 + 5 = 3 o'clock
22 + 4 = 2:00
1:30 - 12:00 = 1.5 hours
8.30 + 0.45 = 9.15 am
Monday + 3 + 1 = Friday
2020-2023 = 3 years
Days 1-3 = 15 miles
Week 1 + Week 2 = 30
Day 1/2 = 30
Ratio = 3/4 = 3:4
5/10 = 50
1/4 = 25
20% + 30% = 50
20% of 50 = 10%
50 - 20% = 40
50 + 20% of 50 = 60
50 + 20% tip = 60
$50 - 20% off = $40
$50 * 20% off = $40
$50 x 10% increase = $55
2 + 2 = 4 + 2 = 6 + 2 = 8
5 - 3 = 2 => 2 * 4 = 8
5 - 3 = 2 -> 2 * 4 = 8
5 - 3 = 2 - he has 2 left
5 - 3 = 2 (since 2 + 3 = 5)
Total = 5 + 3¶Total cost = 80
Cost = 5 + 3¶Total Cost = 80
Total Cost = 5 + 3¶Cost = 80
Apples - 5 + 3 = 8
Step 1 - 5 + 3 = 8
1. 5 + 3 = 8¶2. 8 * 2 = 16
1.5 + 3 = 4.5
3 - 8 = 5 (borrow 1)
9 + 8 + 1 = 8 carry 1
12 ÷ 5 = 2 r 2
14 ÷ 5 = 2 full boxes with 4 eggs remaining
14 ÷ 5 = 2 boxes and a remainder of 4
14 ÷ 5 = 2...4
14 % 5 = 4
14/5 = 2 4/5
14 / 5 = 2 and 4/5
14 / 5 = 2 + 4/5
12 / 5 = 2 groups, remainder 2
12 / 5 = 2.4, remainder 4
12.5 / 5 = 2 remainder 2.5
3 + 4 = 7 years, 2 months
48 * 21 is roughly 1000
48 * 21 is over 1000
48 * 21 = over 1000
2 times 3 is 5 plus 1
3 times as many as 4 + 1 = 15
twice (3 + 4) = 14
2 sets of (3 + 4) = 14
three groups of 4 + 1 = 13
three times 4 + 1 = 13
a dozen + 3 + 1 = 16
half a dozen + 3 + 1 = 10
10 less 2 + 1 = 9
10 take away 2 + 1 = 9
10 over 2 + 1 = 6
3 squared + 4 squared = 25
5 to the power of 2 + 1 = 26
4 mod 3 * 2 = 2
1 000 000 + 1 = 1 000 001
1,5 * 2 = 3
3 * 0,5 = 1,5
$1, 200 + $300 = $1,500
$1,200 + $300 = $1, 500
1e3 + 1 = 1001
5 ± 2 + 1 = 8
2 x 3 x = 12
3 · 4 m = 12 m
if x + 3 == 5 + 2: y = 1
x += 3 + 4
2 * 3 -= 4
total = 3 + 4  # = 7
19 / 5 = 3 with 4 left over
2x + 3 = 7
x + 3 + 4 = 12
3 + 4 + x = 12
2x + 3x = 50
2 + 3 = 5x - 1
5(x + 2) + 3 = 28
5(x + 2) - 3 * 2 = 28
2x - 3 + 1 = 8
2x -3 + 1 = 8
2x + 3 * 4 = 20
x/2 + 3 = 8
price * 3 + 2 = 14
Bob's age - 3 + 4 = 12
Total - 3 - 4 = 12
2 * price + 3 = 13
3 times the number + 5 = 20
4a + 3 = 11
4 a + 3 = 11
4m + 3 = 11
3xy + 2 = 14
3abc + 2 = 14
x^2 + 3 = 12
x² + 3 = 12
x_1 + 3 = 12
x1 + 3 = 12
f(2) + 3 = 12
f(2 + 3) = 12
P(1 + 2) = 12
sqrt(9 + 16) = 5
\sqrt{9 + 16} = 5
\sqrt{16} + 2 = 6
√16 + 2 = 6
2π * 3 = 18.85
2 \pi \times 3 = 18.85
2 * 3 \pi = 18.85
3! + 1 = 7
1 + 3! = 7
\lceil 10/3 \rceil = 4
\lfloor 11/3 \rfloor + 1 + 1 = 5
|3 - 5| + 1 + 1 = 4
17 mod 5 + 1 = 3
17 % 5 + 1 = 3
17 // 5 = 3
19 // 5 + 1 = 4
7 + 8 = 3 (mod 12)
7 + 8 = 5, carry the 1
half of 4 + 6 = 5
The average of 3 + 5 = 4
2 hours + 30 minutes = 150 minutes
2 hours + 30 minutes = 2.5 hours
45 + 45 = 1 hour 30 minutes
45 + 45 = 1 hour and 30 minutes
2 * 30 minutes = 1 hour
5 * 20 cents = $1
5 * $0.20 = 100 cents
3 quarters + 2 dimes = 95 cents
2 dozen + 3 = 27
2 dozen * 3 = 72
500,000 * 4 = 2 million
$2k + $500 = $2,500
2 feet * 3 = 72 inches
2 weeks * 3 = 42 days
2 years * 3 = 312 weeks
2:30 + 1:15 = 3:45
8:30 + 15 = 8:45
10 AM + 5 hours = 3 PM
5 p.m. - 9 a.m. = 8 hours
5:00 PM - 9:00 AM = 8 hours
10:00 + 2 hours = 12:00
10 + 2 hours 30 minutes + 5 = 20
9-5 = 8 hours
pages 10-20 = 11 pages
2,5 + 1,5 = 4
12 500 + 300 = 12 800
1/4 = 5 students
2/3 is 8 slices
20% + 30% = 15 people
1/2 of the total + 5 = 20
2 cows + 3 hens = 14 legs
2 shirts + 3 hats = $50
Team 1 + Team 2 = 50
Day 1 + Day 2 + Day 3 = 50
Day 1 - 3 + 4 = 7
Monday - 3 + 4 = 7
$10 for 2 pens + $5 = $15
12 (3 per box) + 4 = 16
20 (4 x 5) + 3 = 23
0.33 * 300 = 100
3 + 4 is 2 more than 5
3 + 4 != 8
3 + 4 ≠ 8
3 + 4 <= 8
3 + 4 \neq 8
3 + 4 is not 8
3 + 4 =¶5 + 6 =
3 + 4 = ?¶5
1 + 2 + ... + 9 + 10 = 55
1 + 2 + \dots + 9 + 10 = 55
5¶+ 3 + 2 = 10
5¶- 3 + 2 = 4
3 +¶4 + 5 = 12
5 + 3 = 8/10
3/4 = 6/x
1 + 1 = 10 in binary
4^0.5 = 2
In 2010 5 + 3 = 8
1.5 * 10^3 + 500 = 2 * 10^3
3 + 4 = 5 + 2
100 - 20% - 10% = 70%
5 + 3 × 2 cups = 16 - 5
1 - 1/4 = 3 / 4
2 * 3 = 6.0 x 10
120 / 60 = 2:00
3 * 0.5 = one and a half
3 * 0.5 = 1 and a half
1/2 * 1/2 = one fourth
1/3 + 1/3 = two-thirds
2 and a half * 2 = 5
"""
# Each verdict is T for right or F for wrong.
CHAINS = {
    r"3 + 4 = 7 * 2 = 14": "TT",
    r"3 + 4 = 8 * 2 = 16": "FT",
    r"3 + 4 = 7 * 2 = 15": "TF",
    r"2 * (3 + 4) = 2 * 7 = 14": "TT",
    r"2 * (3 + 4) = 2 * 8 = 16": "FT",
    r"\begin{align*}¶T &= 3 \cdot 4 + 2 \\¶&= 12 + 2 \\¶&= 14¶\end{align*}": "TT",
    r"Total = 3 * 4 + 2¶Total = 12 + 2¶Total = 14": "TT",
    r"Total cost = 3 * 4 + 2¶Total cost = 12 + 2¶Total cost = 15": "FF",
    r"3+4=7, 7*2=14": "TT",
    r"3 + 4 = 7 and 7 * 2 = 14": "TT",
    r"3 + 4 = 8 and 7 * 2 = 15": "FF",
    r"3 + 4 = 8 apples and then 7 * 2 = 15": "FF",
}
