"""English sentences of varied lengths, the same on every run."""

import random

SUBJECTS = (
    "the night nurse, our landlord, a retired surveyor, my youngest cousin, the harbour office, "
    "nobody, the orchestra's librarian, an apprentice, the town council, she, a delivery driver, "
    "the team from Lisbon"
).split(", ")
VERBS = (
    "repaired, forgot, photographed, ordered, will inspect, complained about, has never seen, "
    "translated, sold, underestimated, is still waiting for, borrowed"
).split(", ")
OBJECTS = (
    "the boiler, two crates of apricots, last year's timetable, it, a second-hand cello, "
    "the quarterly accounts, 14 umbrellas, the footbridge, a map of the estuary, the thermostat, "
    "an unsigned contract, the spare keys"
).split(", ")
CIRCUMSTANCES = (
    "yesterday, before the frost came, at 7:40 on Tuesday, without telling anyone, again, "
    "behind the railway station, for a third of the usual price, during the power cut, in March"
).split(", ")
LINKS = [", and", ", but", " because", " although", " after", "; meanwhile,", ", so", " while"]


def sentence(rng: random.Random, words: int) -> str:
    """Joins clauses until there are at least so many words."""
    text = ""
    while len(text.split()) < words:
        text += f"{rng.choice(LINKS)} " if text else ""
        text += " ".join(rng.choice(part) for part in (SUBJECTS, VERBS, OBJECTS))
        if len(text.split()) < words and rng.random() < 0.6:
            text += f" {rng.choice(CIRCUMSTANCES)}"
    return f"{text[0].upper()}{text[1:]}."


def sentences(count: int) -> list[str]:
    """As in prose, most are short and a few are several times as long."""
    rng = random.Random(0)
    return [sentence(rng, min(72, max(3, int(rng.lognormvariate(2.7, 0.8))))) for _ in range(count)]
