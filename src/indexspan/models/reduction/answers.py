"""What a summary leads with: each variable's test, the contrasts of its levels, and why two tests may disagree."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from indexspan.errors import quote_names
from indexspan.inference.estimates import HypothesisTest
from indexspan.models.reduction import tables
from indexspan.models.reduction.contrasts import Contrasts, Questions
from indexspan.present.summary import Table

_MOST_VARIABLES = 200
_MOST_CONTRASTS = 24
_MOST_EXPLAINED = 3


@dataclass(frozen=True)
class Answers:
    """By the variable's name, its test across all the responses, and for the first few factors their `contrasts`."""

    questions: Questions
    tests: dict[str, HypothesisTest]
    contrasts: dict[str, Contrasts]

    @classmethod
    def of(cls, questions: Questions) -> "Answers":
        groups = list(questions.groups.values())[:_MOST_VARIABLES]
        tests, contrasts, n_shown = {it.name: questions.test(it.name) for it in groups}, {}, 0
        at = ["last", "mean"] if questions.is_series else None
        for group in questions.factors if at or questions.fit.n_responses <= _MOST_CONTRASTS else []:
            if len(group.levels) > _MOST_CONTRASTS:
                continue
            found = questions.contrast(group.name, at=at)
            if (n_shown := n_shown + found.estimate.size) > _MOST_CONTRASTS:
                break
            contrasts[group.name] = found
        return cls(questions, tests, contrasts)

    def tables(self, in_full: bool) -> list[Table]:
        contrasts = [tables.contrast_table(list(self.contrasts.values()))] if self.contrasts else []
        return [tables.variable_table(self.tests, in_full), *contrasts]

    def reading(self) -> Iterator[str]:
        fit, groups = self.questions.fit, self.questions.groups.values()
        alpha, reduced = fit.settings.rule.alpha, [it.name for it in groups if not self.questions.is_adjusted(it)]
        clear = [name for name in reduced if name in self.tests and self.tests[name].p_value < alpha]
        finding = f"an effect of {quote_names(clear)} is" if clear else f"no effect of {quote_names(reduced)} is"
        if any(not test.reason for test in self.tests.values()):
            yield f"Across all the responses, {finding} clear at the {100 * alpha:g}% level."
        if self.contrasts:
            others = ", with the other predictors at their means" * (len(groups) > 1)
            averaged = ' "mean" is the average over all the responses.' * self.questions.is_series
            yield f"Contrasts are differences of means{others}, and are not adjusted for multiplicity.{averaged}"
        yield from list(self._contrasts_against_tests(alpha))[:_MOST_EXPLAINED]
        if fit.assumes != "nothing" or bool(clear) == bool(fit.dimension):
            return
        if clear:
            yield (
                f"The dimension is 0 although {quote_names(clear)} has an effect, because its test looks for one "
                "direction among all the terms at once, which takes more evidence than a test of one variable."
            )
        elif any(not test.reason for test in self.tests.values()):
            yield (
                f"The dimension is {fit.dimension} although no variable is clear alone, because its test pools all the "
                "terms in their best direction, while a variable's test is spread over every response, and gives it no "
                "credit for what it shares with other predictors."
            )

    def _contrasts_against_tests(self, alpha: float) -> Iterator[str]:
        for name, found in self.contrasts.items():
            test, p_values = self.tests.get(name), tables.contrast_table([found]).to_frame()["p_value"].dropna()
            if test is None or test.reason or p_values.empty or (test.p_value < alpha) == np.any(p_values < alpha):
                continue
            if test.p_value < alpha:
                yield (
                    f"{name!r} has an effect although none of its contrasts here is clear. The test also sees how the "
                    "responses differ from one another, which is measured more precisely than any one of them."
                )
            else:
                yield (
                    f"A contrast of {name!r} is clear although its test across all the responses is not. That test "
                    f"is spread over {test.df:.0f} comparisons. The contrast is one, so trust it only if it was "
                    "chosen in advance."
                )
