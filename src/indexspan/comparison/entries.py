"""The models that are compared, and how each is refitted to predict rows that it has not seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from indexspan.comparison.baseline import Baseline
from indexspan.errors import InputError, quote_names
from indexspan.estimator import Estimator
from indexspan.families import FAMILIES, Family
from indexspan.inputs.sample import Sample
from indexspan.models.single_index.model import IndexModel
from indexspan.numerics.arrays import Floats


@dataclass(frozen=True)
class Entry:
    """One of indexspan's fitted models with its own rows, or a `Baseline` or outside estimator with the first's."""

    name: str
    model: Any
    sample: Sample

    @property
    def is_own(self) -> bool:
        return isinstance(self.model, Estimator)

    @property
    def handicaps(self) -> list[str]:
        """What an outside estimator has to do without."""
        if self.is_own or isinstance(self.model, Baseline):
            return []
        found = {
            "takes no weights, so it was fitted without them": self.sample.weights is not None
            and not _weight_keyword(self.model),
            "was fitted only to the rows that have every response": np.isnan(self.sample.y).any(),
        }
        return [f"{self.name} {what}." for what, applies in found.items() if applies]

    def predict_held_out(self, held_out: np.ndarray) -> Floats:
        train, test = (self.sample.take(np.flatnonzero(rows)) for rows in (~held_out, held_out))
        if isinstance(self.model, Baseline):
            return self.model.predict(train, test)
        if not self.is_own:
            return _predict_outside(clone(self.model), train, test)
        model = clone(self.model)._fit_sample(train)
        if isinstance(model, IndexModel):
            return model.result_.fit.mean(test.x, test.offset)
        # The held-out rows are encoded already, so the model is told to expect a plain array.
        model._restore_state(replace(model.schema_, design=None, by_name=False, occasions=()), model.result_)
        return model.predict(test.x)


def _weight_keyword(model: Any) -> str | None:
    if not hasattr(model, "steps"):
        return "sample_weight" if has_fit_parameter(model, "sample_weight") else None
    name, last = model.steps[-1]
    return (inner := _weight_keyword(last)) and f"{name}__{inner}"


def _predict_outside(model: Any, train: Sample, test: Sample) -> Floats:
    """It has no offset, so it gets that as one more column. Rows with a missing response are left out."""
    train = train.take(np.flatnonzero(np.isfinite(train.y).reshape(len(train.y), -1).all(axis=1)))
    x, new = (rows.x if rows.offset is None else np.column_stack([rows.x, rows.offset]) for rows in (train, test))
    keyword = None if train.weights is None else _weight_keyword(model)
    model.fit(x, train.y, **({keyword: train.weights} if keyword else {}))
    if is_classifier(model):
        return model.predict_proba(new) @ np.asarray(model.classes_, dtype=np.float64)
    return np.asarray(model.predict(new), dtype=np.float64)


def read_entries(models: Any) -> list[Entry]:
    if hasattr(models, "fit") or isinstance(models, str) or not isinstance(models, Iterable):
        raise InputError(f"compare takes a list or a dict of fitted models, not a {type(models).__name__}")
    listed = list(models.values() if isinstance(models, Mapping) else models)
    if strangers := [type(it).__name__ for it in listed if isinstance(it, type) or not hasattr(it, "get_params")]:
        raise InputError(f"compare takes indexspan's and scikit-learn's estimators, not {quote_names(strangers)}")
    samples = {
        k: it._training_sample("a comparison").repeated() for k, it in enumerate(listed) if isinstance(it, Estimator)
    }
    if not samples:
        raise InputError("compare needs at least one of indexspan's fitted models, whose rows and columns it uses")
    first = next(iter(samples.values()))
    names = [str(key) for key in models] if isinstance(models, Mapping) else list(map(_default_name, listed))
    names = [name + f" ({names[:k].count(name) + 1})" * (names.count(name) > 1) for k, name in enumerate(names)]
    entries = [Entry(names[k], model, samples.get(k, first)) for k, model in enumerate(listed)]
    for entry in entries:
        if not entry.is_own and is_classifier(entry.model):
            if len(np.unique(first.y)) > 2:
                raise InputError(f"{entry.name!r} is a classifier, but the response has more than two values")
            if not hasattr(entry.model, "predict_proba"):
                raise InputError(f"{entry.name!r} has no predict_proba, which the comparison scores")
    return entries


def _default_name(model: Any) -> str:
    if isinstance(model, Estimator):
        return str(model.summary().record["method"])
    return type(model.steps[-1][1] if hasattr(model, "steps") else model).__name__


def common_family(own: Sequence[Entry]) -> Family:
    """The binomial beside any classifier, or else the first family that a model was given, or else the Gaussian."""
    if any(entry.model._response_kind == "binary" for entry in own):
        return FAMILIES["binomial"]
    named = (getattr(entry.model, "family", "auto") for entry in own)
    return FAMILIES[next((name for name in named if name != "auto"), "gaussian")]


def as_scored(values: Floats, sample: Sample, binary: bool) -> Floats:
    """As (n, r). Beside a classifier, a regressor's two values are recoded as 0 and 1."""
    return ((values - sample.y.min()) / np.ptp(sample.y) if binary else values).reshape(len(values), -1)


def common_response(own: Sequence[Entry], binary: bool) -> Floats:
    first, *others = (as_scored(entry.sample.y, entry.sample, binary) for entry in own)
    for entry, y in zip(own[1:], others, strict=True):
        pair = f"{own[0].name!r} and {entry.name!r}"
        if len(y) != len(first):
            raise InputError(
                f"{pair} were fitted to {len(first):,} and {len(y):,} rows; fit both to the same complete rows"
            )
        if not np.array_equal(y, first, equal_nan=True):
            raise InputError(f"{pair} were fitted to different responses, or to rows in different orders")
    return first
