"""Random formulas over the columns of `helpers.simulate_smooth_data`, some with invalid tokens."""

import re
from random import Random

NUMERIC_COLUMNS = ["x", "z", "a", "b", "t"]
FACTORS = ["g", "h", "I(a > 0)", "factor(round(z))", "ordered(g)", "relevel(g, 'q')", "C(g, Sum)"]
_EDGE_VALUES = """0 1 2 3 -1 2.5 1e6 1e-300 1e308 1e999 99999999999999999999 NA Inf NULL TRUE FALSE
    pi '' 'p' 'tune' 'a*' 'cr' c() c(3,4) c(1,NA) c('cr','re') [[1]] 1:3 . y g x log Sum np"""
_FUNCTIONS = """I log exp sqrt abs round scale center standardize poly bs cr cc mean sd min pmax
    ifelse cbind c factor ordered relevel C Treatment Poly Q as.numeric np.tanh np.sum np.diff
    offset"""
_KEYWORDS = "df degree knots levels ref center scale raw base digits ordered contrast"
_OPERATORS = "+ - * / ^ : %% %/% %in% > == & |"
EDGE_VALUES, FUNCTIONS, KEYWORDS, OPERATORS = map(
    str.split, (_EDGE_VALUES, _FUNCTIONS, _KEYWORDS, _OPERATORS)
)
BASES = ["'tp'", "'cr'", "'cc'", "'ps'", "'ss'", "'re'"]
_COMMON_OPTIONS = {"lam": ["0", "0.1", "c(0.1, NA)"], "name": ["'n'"]}
_SMOOTH_OPTIONS = _COMMON_OPTIONS | {
    "k": ["3", "4", "5"],
    "bs": BASES,
    "m": ["1", "2", "3", "c(2, 1)"],
    "fx": ["TRUE"],
    "id": ["1"],
    "by": [*FACTORS, "a"],
}
_GROUPED_OPTIONS = _COMMON_OPTIONS | {
    "groups": ["c(1, 2)"],
    "shared": ["TRUE"],
    "standardize": ["FALSE"],
}
_SPARSE_OPTIONS = _GROUPED_OPTIONS | {"w": ["0.5", "'tune'"], "clip": ["1"]}
OPTIONS = {
    "s": _SMOOTH_OPTIONS,
    "te": _SMOOTH_OPTIONS | {"d": ["2", "c(1, 1)"], "np": ["FALSE"]},
    "ti": _SMOOTH_OPTIONS | {"mc": ["c(TRUE, FALSE)"]},
    "ridge": _GROUPED_OPTIONS | {"S": ["[[2, 1], [1, 2]]"]},
    **dict.fromkeys(["lasso", "enet", "group_lasso", "sparse_group_lasso"], _SPARSE_OPTIONS),
}


def generate_formula(seed):
    rng = Random(seed)
    text = "y" if rng.random() < 0.9 else generate_expression(rng)
    text += " ~ " + generate_term(rng)
    for _ in range(rng.randrange(3)):
        text += rng.choice([*[" + "] * 9, " - ", ":", "*", "/"]) + generate_term(rng)
    if rng.random() < 0.15:
        tokens = re.findall(r"\w+|.", text)
        tokens[rng.randrange(len(tokens))] = rng.choice(
            ["", *"()[],=~`'\\#", *tokens, *EDGE_VALUES]
        )
        text = "".join(tokens)
    return text


def generate_term(rng):
    if rng.random() < 0.35:
        return generate_expression(rng)
    function = rng.choice(["s", "s", *OPTIONS])
    covariate_count = rng.choice([1, 1, 2] if function == "s" else [1, 2, 2])
    separator = ", " if function in ("s", "te", "ti") else rng.choice([" + ", " + ", ":", "*"])
    arguments = [separator.join(generate_expression(rng) for _ in range(covariate_count))]
    for key in rng.sample(list(OPTIONS[function]), rng.randrange(3)):
        values = OPTIONS[function][key] if rng.random() < 0.8 else EDGE_VALUES
        arguments.append(f"{key}={rng.choice(values)}")
    return f"{function}({', '.join(arguments)})"


def generate_expression(rng, depth=0):
    variate = rng.random()
    if variate < 0.7 or depth > 2:
        return rng.choice(NUMERIC_COLUMNS if variate < 0.55 else FACTORS)
    arguments = [generate_expression(rng, depth + 1)]
    second_argument = (
        rng.choice(EDGE_VALUES) if rng.random() < 0.7 else generate_expression(rng, depth + 1)
    )
    if variate < 0.8:
        return f"I({rng.choice(OPERATORS).join(rng.sample([arguments[0], second_argument], 2))})"
    arguments += rng.choice(
        [[], [], [second_argument], [f"{rng.choice(KEYWORDS)}={second_argument}"]]
    )
    return f"{rng.choice(FUNCTIONS)}({', '.join(arguments)})"
