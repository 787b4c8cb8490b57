"""The computed columns found so far, and which end of an identity is the computed one."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from recourse_graph.derived.columns import Derived
from recourse_graph.derived.finding.chance import Chance
from recourse_graph.derived.sample import Agreement, Sample

UNROUNDED = 99  # decimals


class Found:
    def __init__(
        self, sample: Sample, declared: Sequence[Derived], measured: Collection[Hashable],
        mutable: Collection[Hashable] | None,
    ) -> None:  # fmt: skip
        self.sample, self.schema, self.mutable = sample, sample.schema, mutable or ()
        self.derived: dict[int, Derived] = {}
        self._sources: dict[int, list[int]] = {}
        self.open = np.array([name not in measured for name in self.schema.names])
        self.open &= sample.n_levels > 1
        self.chance = Chance(sample)
        for own in declared:
            self.add(own)

    def add(self, derived: Derived) -> None:
        j, *sources = self._positions(derived)
        self.derived[j], self._sources[j], self.open[j] = derived, sources, False

    def may_follow(self, j: int, sources: Iterable[int]) -> bool:
        """Whether column j is still unexplained, and none of the sources follows it.

        Nor may that freeze a column which the user lets change, while its sources cannot.
        """
        waiting, seen = list(sources), set()
        while waiting:
            if (source := waiting.pop()) not in seen:
                seen.add(source)
                waiting += self._sources.get(source, ())
        names = self.schema.names
        frozen = names[j] in self.mutable and not any(names[s] in self.mutable for s in seen)
        return bool(self.open[j]) and j not in seen and not frozen

    def proves(self, agreement: Agreement) -> bool:
        derived = agreement.derived
        j, *sources = self._positions(derived)
        return self.sample.bears_out(agreement) and self.chance.is_beaten(
            j, sources, str(derived.formula)
        )

    def rank(self, j: int, fit: int, *signs: bool) -> tuple[float, ...]:
        """Of an identity's columns, the highest is taken as computed.

        The user's word comes first. Then a computed column is the one that the formula gives best
        (`Agreement.fit`), with the most digits; differences cross zero; and it is added last.
        `signs` are the caller's further ones, of which the first outranks the digits.
        """
        column, (first, *others) = self.schema.columns[j], signs
        decimals = column.decimals if self.sample.ticks[j] or column.levels else UNROUNDED
        unlisted = column.name not in self.mutable
        return unlisted, fit, first, decimals, column.low < 0 < column.high, *others, j

    def sources_of(self, j: int) -> list[int]:
        return self._sources.get(j, [])

    def _positions(self, derived: Derived) -> list[int]:
        """The computed column, then its sources."""
        return [self.schema.position(n, "derived") for n in (derived.column, *derived.sources)]
