"""Names that mark a column as a patient's past, or as a count of measurements."""

import re
from collections.abc import Hashable, Sequence

from recourse_graph.icu.catalogue import bare, meanings

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|/")
# The patterns are for a name's words, in lower case and with a space between.
PAST = re.compile(
    r"\b(lag|lagged|prev|previous|prior|before|ago|since|baseline|initial|admission|admit|rolling"
    r"|running|cumulative|cum|cumsum|ewma?|missing|isna|isnull|obs|observations|measurements"
    r"|readings|samples|tests|draws)\b"
)
# These are plain words too, as in "mean radius", so they count only in certain places.
SUMMARY = (
    r"(min|max|minimum|maximum|lowest|highest|worst|peak|nadir|first|mean|avg|average|median|sum|std|sd|stdev"
    r"|var|variance|range|slope|trend|delta|diff|change|measured|count|cnt|n)"
)
DURATION = r"\d+ (h|hrs?|hours?|d|days?)"
SUMMARISED = re.compile(rf". {SUMMARY}( \d+)?$|^(?=.*\b{SUMMARY}\b)(?=.*\b{DURATION}\b)")
# A rate, a mean pressure and a cell count are plain measurements.
MEASUREMENT = re.compile(
    r".* (/|per|m?l|kg|beats|breaths) min( \d+)?|(.* )?(\w*bp|art|arterial|pap?|pressure) mean"
    r"|(.* )?(\w*(cell|cyte|phil|platelet|blast)s?|plt|[wr]bc|blood|bands?|cd \d|steps?) count"
)


def history_columns(names: Sequence[Hashable]) -> list[Hashable]:
    known = set(map(bare, names))
    return [name for name in names if not meanings(name) and _is_history(str(name), known)]


def _is_history(name: str, known: set[str]) -> bool:
    words = " ".join(WORD.findall(name)).lower()
    first, _, rest = words.partition(" ")
    if not rest or MEASUREMENT.fullmatch(words):
        return False
    if PAST.search(words) or SUMMARISED.search(words) or re.search(r"\bt-\d|_t-\d", name):
        return True
    if bare(re.sub(rf" (last )?{DURATION}$", "", words)) in known - {bare(name)}:
        return True
    is_measured = bare(rest) in known or any(variable.units for variable in meanings(rest))
    return bool(re.fullmatch(f"{SUMMARY}|num", first)) and is_measured
